// The scales and zero points of one tensor. `?` is its name.

#field ?_grid
#buffer ?_scales: f32
#if ?_affine
#buffer ?_zero_points: u32
#end

fn ?_params(slot: u32) -> Params {
    var zero_point = 0;
#if ?_affine
    zero_point = byte_of(?_zero_points[slot / 4u], slot);
#end
    return Params(?_scales[slot], zero_point);
}
