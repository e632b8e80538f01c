// Strided copies and gathers of bytes or of words. An item is one word's worth of positions.

#field len
#field source_map
#buffer source: u32

#if scattered
#field result_map
// It starts at 0, and neighbouring bytes may come from different invocations.
#buffer result: atomic<u32>
#else
#buffer result: u32
#end

#if gathered
#field index_map
#field axis
#field along
#buffer indices: u32
// Set to 1, then the index, axis and size of the first index that is out of bounds.
#buffer fault: atomic<u32>

// Wide indices are read by their low word.
fn picked(position: u32) -> u32 {
    var index = indices[slot_of(info[INDEX_MAP], position)];
    let len = info[info[ALONG] + 2u];
    if index >= len {
        if atomicExchange(&fault[0], 1u) == 0u {
            atomicStore(&fault[1], index);
            atomicStore(&fault[2], info[AXIS]);
            atomicStore(&fault[3], len);
        }
        index = 0u;
    }
    return axis_step(info[ALONG], 0u, index);
}
#end

fn work(item: u32) {
    var word = 0u;
    for (var position = PER_WORD * item; position < min(PER_WORD * (item + 1u), info[LEN]); position++) {
        var slot = slot_of(info[SOURCE_MAP], position);
#if gathered
        slot += picked(position);
#end
        var goal = position;
#if scattered
        goal = slot_of(info[RESULT_MAP], position);
#end
        let whole = source[slot / PER_WORD];
        let bits = select(whole, placed(byte_of(whole, slot), goal), PER_WORD == 4u);
#if scattered
        atomicOr(&result[goal / PER_WORD], bits);
#end
        word |= bits;
    }
#if scattered
#else
    result[item] = word;
#end
}
