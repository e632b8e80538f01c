// Where the values of an element-wise operation go. `value(position)` computes one.

#if floats
#buffer result: f32
fn work(position: u32) {
    result[position] = value(position);
}
#end

#if mask
#buffer result: u32
fn work(position: u32) {
    result[position] = u32(magnitude(value(position)) != 0u);
}
#end

#if extents
#field len
#field result_grid
// Two for each block, which start at 0.
#buffer result: atomic<u32>

fn widen(slot: u32, extent: vec2<u32>) {
    for (var end = 0u; end < 2u; end++) {
        // Nearly all values lie inside what is known, and a load does not queue as a maximum does.
        if extent[end] > atomicLoad(&result[2u * slot + end]) {
            atomicMax(&result[2u * slot + end], extent[end]);
        }
    }
}

fn work(item: u32) {
    var slot = slot_of(info[RESULT_GRID], 4u * item);
    var extent = vec2(0u);
    for (var position = 4u * item; position < min(4u * item + 4u, info[LEN]); position++) {
        let next = slot_of(info[RESULT_GRID], position);
        if next != slot {
            widen(slot, extent);
            slot = next;
            extent = vec2(0u);
        }
        extent = max(extent, extent_of(value(position)));
    }
    widen(slot, extent);
}
#end

#if codes
#field len
#field min_code
#field max_code
#buffer result: u32
fn work(item: u32) {
    var word = 0u;
    for (var position = 4u * item; position < min(4u * item + 4u, info[LEN]); position++) {
        let params = result_params(slot_of(info[RESULT_GRID], position));
        let code = code_of(value(position), params, bitcast<i32>(info[MIN_CODE]), i32(info[MAX_CODE]));
        word |= placed(code, position);
    }
    result[item] = word;
}
#end
