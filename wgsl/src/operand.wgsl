// One operand of an element-wise operation. `?` is its name.

#if ?_scalar
#field ?_bits
fn read_?(position: u32) -> f32 {
    return bitcast<f32>(info[?_BITS]);
}
#end

#if ?_float
#field ?_map
#buffer ?_values: f32
fn read_?(position: u32) -> f32 {
    return ?_values[slot_of(info[?_MAP], position)];
}
#end

#if ?_int8
#field ?_map
#buffer ?_codes: u32
fn read_?(position: u32) -> f32 {
    let slot = slot_of(info[?_MAP], position);
    return value_of(byte_of(?_codes[slot / 4u], slot), ?_params(slot_of(info[?_GRID], position)));
}
#end
