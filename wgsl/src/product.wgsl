// What the two product kernels share. Both sides come with their inner axis last and dense, and
// each line starts on a multiple of 16 bytes.

#field rows
#field depth
#field columns
#field lhs_map
#field rhs_map
#buffer result: f32
#if biased
#buffer bias: f32
#end

fn store(batch: u32, row: u32, column: u32, total: f32) {
    if row < info[ROWS] && column < info[COLUMNS] {
        var value = total;
#if biased
        value += bias[column];
#end
        result[(batch * info[ROWS] + row) * info[COLUMNS] + column] = value;
    }
}

// Which of the four positions from `k` on lie inside the inner axis.
fn inside(k: u32) -> vec4<bool> {
    return k + vec4(0u, 1u, 2u, 3u) < vec4(info[DEPTH]);
}
