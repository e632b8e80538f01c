// The tiled product. A workgroup computes 64 x 64 results, and each lane 8 x 4 of them, from
// 16-byte chunks of both sides in workgroup memory. A chunk is 16 codes for `dot4I8Packed`, or 4
// floats, in which case the right side is dequantized as it is loaded.

#if integer
alias Chunk = vec4<u32>;
const CHUNK = 16u;
// Scales change, or an i32 sum might overflow, after this many positions.
#field segment
#buffer rhs: vec4<u32>
#else
alias Chunk = vec4<f32>;
const CHUNK = 4u;
#buffer rhs: u32
#end
#buffer lhs: Chunk

#if rounded
#field pitch
#buffer outliers: f32
#buffer marks: vec4<u32>
#buffer row_params: Params
var<workgroup> tile_marks: array<vec4<u32>, 128>;
#end

const STEP = 4u * CHUNK;
// A line is 4 chunks. The fifth keeps neighbouring lanes on different memory banks.
var<workgroup> tile_lhs: array<Chunk, 64 * 5>;
var<workgroup> tile_rhs: array<Chunk, 64 * 5>;

#if integer
fn trimmed(words: Chunk, k: u32) -> Chunk {
    let kept = min(max(vec4(info[DEPTH] - k), vec4(0u, 4u, 8u, 12u)) - vec4(0u, 4u, 8u, 12u), vec4(4u));
    return words & select((vec4(1u) << (8u * kept)) - 1u, vec4(0xffffffffu), kept == vec4(4u));
}

fn load_lhs(start: u32, k: u32) -> Chunk {
    return trimmed(lhs[(start + k) / 16u], k);
}

fn load_rhs(start: u32, grid: Matrix, column: u32, k: u32) -> Chunk {
    return trimmed(rhs[(start + k) / 16u], k);
}

fn dot_chunk(sum: i32, a: Chunk, b: Chunk) -> i32 {
    return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn dots(sums: vec4<i32>, a: Chunk, b0: Chunk, b1: Chunk, b2: Chunk, b3: Chunk) -> vec4<i32> {
    return vec4(dot_chunk(sums.x, a, b0), dot_chunk(sums.y, a, b1), dot_chunk(sums.z, a, b2), dot_chunk(sums.w, a, b3));
}

fn left_params(grid: Matrix, batch: u32, row: u32, k: u32) -> Params {
    let held = min(row, info[ROWS] - 1u);
#if rounded
    return row_params[batch * info[ROWS] + held];
#else
    return lhs_params(matrix_slot(grid, held, k));
#end
}

// sum (a - za)(b - zb) = sum ab - zb sum a - za sum (b - zb). It wraps, and ends exact.
fn scaled(products: vec4<i32>, row_sum: i32, params: Params, centered: vec4<i32>, zero_points: vec4<i32>) -> vec4<f32> {
    return vec4<f32>(products - zero_points * row_sum - centered * params.zero_point) * params.scale;
}
#else
fn load_lhs(start: u32, k: u32) -> Chunk {
    return select(Chunk(), lhs[(start + k) / 4u], inside(k));
}

fn load_rhs(start: u32, grid: Matrix, column: u32, k: u32) -> Chunk {
    let codes = bytes_of(rhs[(start + k) / 4u]);
    var values = Chunk();
    if grid.stride.y == 0u || grid.block.y % 4u == 0u {
        let params = rhs_params(matrix_slot(grid, column, k));
        values = Chunk(codes - params.zero_point) * params.scale;
    } else {
        #each 4 values[$] = value_of(codes[$], rhs_params(matrix_slot(grid, column, min(k + $u, info[DEPTH] - 1u))));
    }
    return select(Chunk(), values, inside(k));
}

fn dots(sums: Chunk, a: Chunk, b: mat4x4<f32>) -> Chunk {
    return fma(Chunk(a.w), b[3], fma(Chunk(a.z), b[2], fma(Chunk(a.y), b[1], fma(Chunk(a.x), b[0], sums))));
}
#end

#if rounded
// What one row's outliers add within the chunk that starts at `k`.
fn outlier_sum(line: u32, row: u32, k: u32, b0: Chunk, b1: Chunk, b2: Chunk, b3: Chunk, zero_points: vec4<i32>) -> vec4<f32> {
    let mark = tile_marks[2u * line + k / 32u % 2u];
    var sum = vec4(0.0);
    for (var left = mark.x & (0xffffu << (k % 32u)); left != 0u; left &= left - 1u) {
        let bit = firstTrailingBit(left);
        let place = countOneBits(mark.x & ((1u << bit) - 1u));
        var value = bitcast<f32>(select(select(mark.y, mark.z, place == 1u), mark.w, place == 2u));
        if place > 2u {
            value = outliers[row * info[PITCH] + k / 32u * 32u + bit];
        }
        let word = bit / 4u % 4u;
        let codes = vec4(byte_of(b0[word], bit), byte_of(b1[word], bit), byte_of(b2[word], bit), byte_of(b3[word], bit));
        sum += value * vec4<f32>(codes - zero_points);
    }
    return sum;
}
#end

@compute @workgroup_size(128)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) count: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let number = workgroup_number(id, count);
    if number >= info[WORKGROUPS] {
        return;
    }
    let depth = info[DEPTH];
    let down = (info[ROWS] + 63u) / 64u;
    let across = (info[COLUMNS] + 63u) / 64u;
    let batch = number / (down * across);
    let top = number % down * 64u;
    let left = number / down % across * 64u;
    let grid = matrix_of(info[RHS_GRID], batch);
    // A lane computes rows `y..y + 8`, and every 16th column from `x`.
    let y = lane / 16u * 8u;
    let x = lane % 16u;

    // It loads one chunk of two lines of each side. Lines past the edge repeat the last.
    let place = lane / 4u * 5u + lane % 4u;
    #each 2 let column$ = min(left + lane / 4u + $u * 32u, info[COLUMNS] - 1u);
    #each 2 let rhs_start$ = matrix_slot(matrix_of(info[RHS_MAP], batch), column$, 0u);
    #each 2 let lhs_start$ = matrix_slot(matrix_of(info[LHS_MAP], batch), min(top + lane / 4u + $u * 32u, info[ROWS] - 1u), 0u);
    #each 2 var next_lhs$ = Chunk(); var next_rhs$ = Chunk();
    #each 8 var total$ = vec4(0.0);
#if integer
    #each 8 var products$ = vec4(0); var row_sum$ = 0;
    var column_sums = vec4(0);
    var scales = vec4(0.0);
    var zero_points = vec4(0);
    var segment_start = 0u;
#if rounded
    let lhs_grid = Matrix();
#else
    let lhs_grid = matrix_of(info[LHS_GRID], batch);
#end
#end
#if rounded
    let mark_start = (batch * info[ROWS] + min(top + lane / 2u, info[ROWS] - 1u)) * (info[PITCH] / 32u);
    var next_mark = vec4(0u);
#end

    // Each round loads one step's chunks from the buffers while it multiplies those of the last.
    for (var ahead = 0u; ahead < depth + STEP; ahead += STEP) {
        let load_k = ahead + lane % 4u * CHUNK;
        if load_k < depth {
            #each 2 next_lhs$ = load_lhs(lhs_start$, load_k);
            #each 2 next_rhs$ = load_rhs(rhs_start$, grid, column$, load_k);
        }
#if rounded
        if ahead + lane % 2u * 32u < depth {
            next_mark = marks[mark_start + ahead / 32u + lane % 2u];
        }
#end
        for (var k = max(ahead, STEP) - STEP; k < min(ahead, depth); k += CHUNK) {
            let chunk = k / CHUNK % 4u;
            #each 4 let b$ = tile_rhs[(x + $u * 16u) * 5u + chunk];
            #each 8 let a$ = tile_lhs[(y + $u) * 5u + chunk];
#if integer
            if k == segment_start {
                #each 4 { let params = rhs_params(matrix_slot(grid, min(left + x + $u * 16u, info[COLUMNS] - 1u), k)); scales[$] = params.scale; zero_points[$] = params.zero_point; }
            }
            #each 8 products$ = dots(products$, a$, b0, b1, b2, b3);
            column_sums = dots(column_sums, Chunk(0x01010101u), b0, b1, b2, b3);
#if rhs_affine
            #each 8 row_sum$ = dot_chunk(row_sum$, a$, Chunk(0x01010101u));
#end
#if rounded
            #each 8 total$ += outlier_sum(y + $u, batch * info[ROWS] + min(top + y + $u, info[ROWS] - 1u), k, b0, b1, b2, b3, zero_points) * scales;
#end
            let end = min(k + CHUNK, depth);
            if end == depth || end - segment_start == info[SEGMENT] {
                let centered = column_sums - zero_points * i32(end - segment_start);
                #each 8 total$ += scaled(products$, row_sum$, left_params(lhs_grid, batch, top + y + $u, k), centered, zero_points) * scales;
                #each 8 products$ = vec4(0); row_sum$ = 0;
                column_sums = vec4(0);
                segment_start = end;
            }
#else
            let b = transpose(mat4x4(b0, b1, b2, b3));
            #each 8 total$ = dots(total$, a$, b);
#end
        }
        workgroupBarrier();
        #each 2 tile_lhs[place + $u * 160u] = next_lhs$; tile_rhs[place + $u * 160u] = next_rhs$;
#if rounded
        tile_marks[lane] = next_mark;
#end
        workgroupBarrier();
    }
    for (var column = 0u; column < 4u; column++) {
        #each 8 store(batch, top + y + $u, left + x + 16u * column, total$[column]);
    }
}
