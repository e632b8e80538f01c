// The product for a few float rows, which is bound by reading the codes. A team of lanes reads a
// pair of columns, 16 codes a lane, which share their scale.

#buffer lhs: vec4<f32>
#buffer rhs: vec4<u32>

const TEAM = 32u;
const TEAMS = 4u;

var<workgroup> partial: array<array<vec2<f32>, TEAM * TEAMS>, HEIGHT>;

// Four codes less their zero point. Putting a byte in a mantissa is faster than converting it.
fn offsets(word: u32, zero_point: i32) -> vec4<f32> {
    let bytes = (vec4(word ^ 0x80808080u) >> vec4(0u, 8u, 16u, 24u)) & vec4(0xffu);
    return bitcast<vec4<f32>>(bytes | vec4(0x4b000000u)) - opaque(0x4b000080u + bitcast<u32>(zero_point));
}

@compute @workgroup_size(TEAM * TEAMS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) count: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let number = workgroup_number(id, count);
    if number >= info[WORKGROUPS] {
        return;
    }
    let down = (info[ROWS] + HEIGHT - 1u) / HEIGHT;
    let across = (info[COLUMNS] + 2u * TEAMS - 1u) / (2u * TEAMS);
    let batch = number / (down * across);
    let top = number % down * HEIGHT;
    let left = number / down % across * 2u * TEAMS;
    let columns = min(left + lane / TEAM * 2u + vec2(0u, 1u), vec2(info[COLUMNS] - 1u));
    let x = matrix_of(info[LHS_MAP], batch);
    let codes = matrix_of(info[RHS_MAP], batch);
    let grid = matrix_of(info[RHS_GRID], batch);
    let starts = vec2(matrix_slot(codes, columns.x, 0u), matrix_slot(codes, columns.y, 0u)) / 16u;
    #each HEIGHT let start$ = matrix_slot(x, min(top + $u, info[ROWS] - 1u), 0u) / 4u;
    #each HEIGHT var total$ = vec2(0.0);

    for (var k = 16u * (lane % TEAM); k < info[DEPTH]; k += 16u * TEAM) {
        #each 2 let words$ = rhs[starts[$] + k / 16u];
        #each 2 let params$ = rhs_params(matrix_slot(grid, columns[$], k));
        #each HEIGHT var sum$ = vec2(0.0);
        for (var quad = 0u; quad < 4u; quad++) {
            let at = min(k / 4u + quad, (info[DEPTH] - 1u) / 4u);
            let weights = mat2x4(offsets(words0[quad], params0.zero_point), offsets(words1[quad], params1.zero_point));
            #each HEIGHT sum$ += select(vec4(0.0), lhs[start$ + at], inside(k + 4u * quad)) * weights;
        }
        #each HEIGHT total$ += sum$ * vec2(params0.scale, params1.scale);
    }

    #each HEIGHT partial[$][lane] = total$;
    workgroupBarrier();
    if lane < TEAMS * HEIGHT {
        let row = lane / TEAMS;
        let team = lane % TEAMS;
        var total = vec2(0.0);
        for (var member = 0u; member < TEAM; member++) {
            total += partial[row][team * TEAM + member];
        }
        #each 2 store(batch, top + row, left + 2u * team + $u, total[$]);
    }
}
