#buffer result: u32

fn work(item: u32) {
    result[item] = 0u;
}
