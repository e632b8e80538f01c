// The entry point of shaders that give each invocation one item, which `work` handles.

#field items

@compute @workgroup_size(256)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) count: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = workgroup_number(id, count);
    if group < info[WORKGROUPS] && group * 256u + lane < info[ITEMS] {
        work(group * 256u + lane);
    }
}
