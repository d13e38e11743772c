use oxshmem::{Launch, PeResult, World};
use rstest::rstest;

use crate::layers;
use crate::model::{Batch, Shape};

const SMALL: Shape = Shape { tokens: 5, hidden: 24, top_k: 3, experts: 7, layers: 2, passes: 2 };

/// `route` changes each choice of each token.
fn check(world: &World, shape: Shape, graph: bool, route: fn(i64) -> i64) -> PeResult {
    let batches = [0, 1].map(|batch| {
        let batch = Batch::random(shape, u64::from(2 * world.my_pe().0 + batch));
        Batch { choices: batch.choices.into_iter().map(route).collect(), ..batch }
    });
    let (outputs, _) = layers::run(world, shape, &batches, graph)?;
    assert!(outputs == batches.map(|batch| batch.serial(shape)));
    Ok(())
}

fn check_every_routing(world: &World) -> PeResult {
    check(world, SMALL, false, |expert| expert)?;
    check(world, Shape { tokens: 33, hidden: 520, top_k: 8, passes: 9, ..SMALL }, true, |it| it)?;
    // All other experts, and whole PEs, get no token.
    check(world, SMALL, true, |_| 6)?;
    check(world, SMALL, false, |_| -1)
}

#[rstest]
fn every_value_equals_the_serial_answer(#[values(1, 2, 3, 8)] pes: usize) {
    Launch::in_test(pes).run(check_every_routing).unwrap();
}

#[test]
fn it_is_right_in_the_default_shape() {
    let options = <crate::Options as clap::Parser>::parse_from(["moe", "--layers=1", "--passes=1"]);
    Launch::in_test(2).run(|world| crate::run_and_check(world, &options)).unwrap();
}

#[rstest]
#[cfg_attr(feature = "ro", case::ro("ro"))]
#[cfg_attr(feature = "gda", case::gda("gda"))]
#[cfg(any(feature = "ro", feature = "gda"))]
fn it_is_right_on_a_network(#[case] backend: &str) {
    let launch = Launch::in_test(3).env("ROCSHMEM_BACKEND", backend);
    let launch = launch.env("ROCSHMEM_GDA_PROVIDER", "mlx5-model").env("ROCSHMEM_HEAP_SIZE", "16M");
    launch.env("ROCSHMEM_DISABLE_MIXED_IPC", 1).run(check_every_routing).unwrap();
}

#[cfg(feature = "sim")]
#[test]
fn it_is_right_under_20_seeds_of_the_simulator() {
    for seed in 0..20 {
        let launch = Launch::in_test(3).env("ROCSHMEM_BACKEND", "sim");
        let route = if seed % 4 == 3 { |_| 6 } else { |expert| expert };
        let job = launch.env("OXSHMEM_SIM_SEED", seed);
        job.run(|world| check(world, SMALL, seed % 2 == 0, route)).unwrap();
    }
}
