// What every shader needs. `info` holds a launch's parameters: first the fields that the shader
// declares, then its layouts. A layout is its rank, its offset, and a length, block and stride for
// each axis. Negative strides wrap.

#field zero
#field workgroups

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;

// One dispatch axis ends at 65,535, so workgroups are numbered across two.
fn workgroup_number(id: vec3<u32>, count: vec3<u32>) -> u32 {
    return id.y * count.x + id.x;
}

// The float with these bits. The compiler cannot see through it, so it cannot fuse or reorder the
// arithmetic on either side, or assume that the value is finite.
fn opaque(bits: u32) -> f32 {
    return bitcast<f32>(bits ^ info[ZERO]);
}

fn settled(x: f32) -> f32 {
    return opaque(bitcast<u32>(x));
}

fn nan() -> f32 {
    return opaque(0x7fc00000u);
}

fn magnitude(x: f32) -> u32 {
    return bitcast<u32>(x) & ~SIGN;
}

fn is_nan(x: f32) -> bool {
    return magnitude(x) > INFINITY;
}

fn byte_of(word: u32, slot: u32) -> i32 {
    return bitcast<i32>(word << (24u - 8u * (slot % 4u))) >> 24u;
}

fn placed(code: i32, slot: u32) -> u32 {
    return (bitcast<u32>(code) & 0xffu) << (8u * (slot % 4u));
}

fn bytes_of(word: u32) -> vec4<i32> {
    return bitcast<vec4<i32>>(vec4(word) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u);
}

// What position `index` along one axis adds to the slot.
fn axis_step(map: u32, axis: u32, index: u32) -> u32 {
    let block = info[map + 3u + 3u * axis];
    var blocks = index;
    if block != 1u {
        blocks = index / block;
    }
    return blocks * info[map + 4u + 3u * axis];
}

// The slot of a row-major position among the first `rank` axes.
fn leading_slot(map: u32, rank: u32, position: u32) -> u32 {
    var slot = info[map + 1u];
    var rest = position;
    for (var axis = rank; axis > 1u; axis--) {
        let len = info[map + 3u * axis - 1u];
        slot += axis_step(map, axis - 1u, rest % len);
        rest /= len;
    }
    if rank > 0u {
        slot += axis_step(map, 0u, rest);
    }
    return slot;
}

fn slot_of(map: u32, position: u32) -> u32 {
    return leading_slot(map, info[map], position);
}

// One matrix of a batch. Both sides of a product have their inner axis last.
struct Matrix {
    first: u32,
    block: vec2<u32>,
    stride: vec2<u32>,
}

fn matrix_of(map: u32, batch: u32) -> Matrix {
    let leading = info[map] - 2u;
    let axes = map + 2u + 3u * leading;
    let block = vec2(info[axes + 1u], info[axes + 4u]);
    return Matrix(leading_slot(map, leading, batch), block, vec2(info[axes + 2u], info[axes + 5u]));
}

fn matrix_slot(matrix: Matrix, line: u32, k: u32) -> u32 {
    var blocks = vec2(line, k);
    if any(matrix.block != vec2(1u)) {
        blocks /= matrix.block;
    }
    return matrix.first + dot(blocks, matrix.stride);
}
