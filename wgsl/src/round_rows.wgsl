// Rounds rows of activations by the outlier rule of qtensor-core, one row a workgroup. Rows are
// padded to `pitch`. The result is either codes for the integer tile, or the floats they stand for.

#field depth
#field pitch
#field input_map
// The bits of a given scale, or 0. With one, there are no outliers.
#field given_scale
#field given_zero_point
#buffer input: vec4<f32>
// With codes, only the outliers are written here.
#buffer floats: vec4<f32>
#if codes
#buffer codes: u32
// For each 32 values, a bit for each outlier, and the first three outliers.
#buffer marks: vec4<u32>
#buffer row_params: Params
#end

const LANES = 128u;

// The largest magnitude; the sum of squares, over the depth and its remainder; the inliers' extent.
var<workgroup> totals: array<atomic<u32>, 5>;

fn quad(first: u32, index: u32) -> vec4<f32> {
    return select(vec4(0.0), input[first + index], 4u * index + vec4(0u, 1u, 2u, 3u) < vec4(info[DEPTH]));
}

fn magnitudes(x: vec4<f32>) -> vec4<u32> {
    return bitcast<vec4<u32>>(x) & vec4(~SIGN);
}

fn largest(x: vec4<u32>) -> u32 {
    return max(max(x.x, x.y), max(x.z, x.w));
}

@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) count: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let row = workgroup_number(id, count);
    if row >= info[WORKGROUPS] {
        return;
    }
    let depth = info[DEPTH];
    let quads = (depth + 3u) / 4u;
    let first = leading_slot(info[INPUT_MAP], info[info[INPUT_MAP]] - 1u, row) / 4u;
    if lane < 5u {
        atomicStore(&totals[lane], 0u);
    }
    workgroupBarrier();

    var top = 0u;
    for (var index = lane; index < quads; index += LANES) {
        top = max(top, largest(magnitudes(quad(first, index))));
    }
    atomicMax(&totals[0], top);
    workgroupBarrier();

    top = atomicLoad(&totals[0]);
    let level_size = bitcast<f32>((max(top >> 23u, 8u) - 7u) << 23u);
    var squares = 0u;
    for (var index = lane; index < quads; index += LANES) {
        let x = quad(first, index);
        let levels = vec4(steps(x.x, level_size), steps(x.y, level_size), steps(x.z, level_size), steps(x.w, level_size));
        squares += u32(dot(levels, levels));
    }
    atomicAdd(&totals[1], squares / depth);
    atomicAdd(&totals[2], squares % depth);
    workgroupBarrier();

    let rest = atomicLoad(&totals[2]);
    let squared = 16u * (atomicLoad(&totals[1]) + rest / depth) + 16u * (rest % depth) / depth;
    var root = u32(round(sqrt(f32(squared))));
    root -= u32(root * root > squared);
    // A row that is not finite has no outliers, so that its extent is not finite either.
    let limit = select(magnitude(f32(root + 1u) * level_size), ~SIGN, top >= INFINITY || info[GIVEN_SCALE] != 0u);
    var extent = vec2(0u);
    for (var index = lane; index < quads; index += LANES) {
        let x = quad(first, index);
        let inliers = select(vec4(0u), magnitudes(x), magnitudes(x) <= vec4(limit));
        let below = select(vec4(0u), inliers, bitcast<vec4<u32>>(x) >= vec4(SIGN));
        extent = max(extent, vec2(largest(below), largest(inliers - below)));
    }
    atomicMax(&totals[3], extent.x);
    atomicMax(&totals[4], extent.y);
    workgroupBarrier();

    var params = covering(vec2(atomicLoad(&totals[3]), atomicLoad(&totals[4])), 255.0);
    if info[GIVEN_SCALE] != 0u && top <= INFINITY {
        params = Params(bitcast<f32>(info[GIVEN_SCALE]), bitcast<i32>(info[GIVEN_ZERO_POINT]));
    }
    let start = row * (info[PITCH] / 4u);
    for (var index = lane; index < quads; index += LANES) {
        let x = quad(first, index);
        let is_outlier = magnitudes(x) > vec4(limit);
        let inliers = select(x, vec4(0.0), is_outlier);
        var four = vec4(0);
        #each 4 four[$] = code_of(inliers[$], params, -128, 127);
#if codes
        codes[start + index] = placed(four.x, 0u) | placed(four.y, 1u) | placed(four.z, 2u) | placed(four.w, 3u);
        if any(is_outlier) {
            floats[start + index] = x;
        }
#else
        var rounded = vec4(0.0);
        #each 4 rounded[$] = value_of(four[$], params);
        floats[start + index] = select(rounded, x, is_outlier);
#end
    }
#if codes
    for (var run = lane; 8u * run < quads; run += LANES) {
        var mark = vec4(0u);
        for (var index = 8u * run; index < min(8u * run + 8u, quads); index++) {
            let is_outlier = magnitudes(quad(first, index)) > vec4(limit);
            mark.x |= dot(vec4<u32>(is_outlier), vec4(1u, 2u, 4u, 8u)) << (4u * (index % 8u));
        }
        var left = mark.x;
        for (var place = 1u; place < 4u && left != 0u; place++) {
            let k = 32u * run + firstTrailingBit(left);
            mark[place] = bitcast<u32>(input[first + k / 4u][k % 4u]);
            left &= left - 1u;
        }
        marks[row * (info[PITCH] / 32u) + run] = mark;
    }
    if lane == 0u {
        row_params[row] = params;
    }
#end
}
