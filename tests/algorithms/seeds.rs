//! The host's algorithms under many schedules of the simulator's weak network.
//!
//! They reach even a peer of their own node only through the transport. So the nodes here map
//! nothing, and every transfer may be delayed, torn and overtaken.

use oxshmem_core::layout::Algorithm;
use oxshmem_core::{
    ContextId, Offset, Result, Runtime, Segment, SegmentSizes, Settings, Transport,
};
use oxshmem_ipc::Ipc;
use oxshmem_sim::explore::{Search, explore};
use oxshmem_sim::{Memory, Sim};
use rstest::rstest;

use crate::cases::Cases;

const SIZES: [usize; 4] = [0, 9, 130, 2100];

#[rstest]
#[case::even("0011", 6)]
#[case::uneven("0001012", 3)]
#[case::large_node("0111111111", 1)]
#[case::many_nodes("01234567890", 1)]
#[case::one_node("000000000", 1)]
fn results_are_right_under_any_seed(
    #[case] nodes: &str,
    #[case] seeds: u64,
    #[values(None, Some(Algorithm::OneShot), Some(Algorithm::Tree), Some(Algorithm::TwoLevel))]
    algorithm: Option<Algorithm>,
) {
    let (mut settings, n_pes) = (Settings::default(), nodes.len());
    (settings.heap_size, settings.max_teams, settings.collective_algorithm) =
        ((64 << 10).into(), 0, algorithm);
    // Slots for a few hundred bytes, unless all must fit at once.
    let is_chunked = algorithm == Some(Algorithm::TwoLevel);
    let other_nodes = usize::from(nodes.bytes().max().unwrap() - b'0');
    settings.staging_size = Some(if is_chunked { (16 << 10) * other_nodes } else { 1 << 20 });
    let sizes = SegmentSizes::new(&settings);
    let mapped = Ipc::in_process(n_pes, sizes).unwrap().swap_remove(0);
    // SAFETY: the segments have just been made with those sizes.
    let memory = unsafe { Memory::of(mapped, n_pes, sizes) }.unwrap();
    for seed in 0..seeds * oxshmem_testing::given("SEEDS_TIMES").unwrap_or(1) {
        let pe = |sim: Sim| -> Result<()> {
            let (me, nodes) = (sim.my_pe(), nodes.bytes().map(u32::from).collect());
            // SAFETY: the transport is of that memory, which each run begins by clearing.
            let runtime = unsafe { Runtime::new(sim, me, nodes, &settings)? };
            let (team, work) = (runtime.world(), Offset::new(Segment::HEAP, 0));
            let cases = Cases::new(team, &SIZES, 100 * n_pes as u64 + seed);
            let mut images = cases.images();
            cases.on_host(&runtime, team, work, &mut images)?;
            cases.check(&runtime, team, &images, "the host")?;
            runtime.transport().quiet(ContextId::COLLECTIVE, None)
        };
        let (search, pe) =
            (Search::Seeds(seed..seed + 1), |sim| pe(sim).map_err(|it| it.to_string()));
        // SAFETY: nothing else has the memory.
        if let Err(failure) = unsafe { explore(&memory, &search, pe) } {
            panic!("seed {seed}: {}", failure.to_string().lines().next().unwrap_or_default());
        }
    }
}
