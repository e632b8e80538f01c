// From the extents of four blocks to their scales and zero points.

#field len
#field divisor
#buffer extents: vec2<u32>
#buffer scales: f32
#buffer zero_points: u32

fn work(item: u32) {
    var word = 0u;
    for (var block = 4u * item; block < min(4u * item + 4u, info[LEN]); block++) {
        let params = covering(extents[block], bitcast<f32>(info[DIVISOR]));
        scales[block] = params.scale;
        word |= placed(params.zero_point, block);
    }
    zero_points[item] = word;
}
