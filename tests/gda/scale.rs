//! What a PE costs as the job grows, on the software mlx5 with eight PEs to a machine.

use oxshmem::{Pe, ReduceOp};
use oxshmem_boot::local_rank_from_env;
use oxshmem_testing::job;
use rstest::rstest;

const MIB: usize = 1 << 20;

#[rstest]
#[case(8)]
#[case(64)]
#[ignore = "needs 20 GiB: make test-scale"]
#[case(512)]
fn start_up_and_pinned_memory_grow_no_faster_than_the_peers(
    #[case] n_pes: usize,
) -> oxshmem::Result<()> {
    let launch = job(n_pes)
        .env("ROCSHMEM_BACKEND", "gda")
        .env("ROCSHMEM_GDA_PROVIDER", "mlx5-model")
        .env("ROCSHMEM_BOOTSTRAP_HOSTID", local_rank_from_env().unwrap_or(0) / 8)
        .env("ROCSHMEM_HEAP_SIZE", "1MiB")
        .env("OXSHMEM_DEVICE", "cpu");
    launch.run(|world| {
        let footprint = world.engine().footprint();
        let descriptors = std::fs::read_dir("/proc/self/fd")?.count();
        let mut most =
            [footprint.traffic.sent, footprint.traffic.received, footprint.pinned_bytes, descriptors].map(|it| it as u64);
        world.team().all_reduce_values(&mut most, ReduceOp::Max)?;
        let [sent, received, pinned, descriptors] = most.map(|it| it as usize);
        if world.my_pe() == Pe(0) {
            println!("{n_pes} PEs: at most {sent} bytes sent, {received} received, {pinned} pinned, {descriptors} descriptors");
        }
        assert!(sent + received < 8192 + 256 * n_pes, "{sent} and {received} bytes");
        assert!(pinned < 32 * MIB + n_pes * MIB / 16, "{pinned} bytes");
        assert!(descriptors < 32, "{descriptors} descriptors");
        Ok(())
    })
}
