//! What reductions make of 16-bit floats and of NaN, on the host and on a stream.

use oxshmem::{Number, PeResult, ReduceOp, Slice, World, bf16, f16};
use oxshmem_testing::Backend;
use rstest_reuse::apply;

use crate::every_backend;

/// By mailbox or tree, in shares with a ragged end, and between stream barriers.
const LENGTHS: [usize; 3] = [3, 701, 20_003];

trait Float: Number {
    /// The least number to which adding one makes no difference.
    const ABSORBS_ONE: f32;

    fn round(value: f32) -> Self;
    fn widen(self) -> f32;
}

macro_rules! floats {
    ($($type:ty, $round:expr, $widen:expr;)*) => {$(
        impl Float for $type {
            const ABSORBS_ONE: f32 = (1u64 << <$type>::MANTISSA_DIGITS) as f32;

            fn round(value: f32) -> Self {
                $round(value)
            }

            fn widen(self) -> f32 {
                $widen(self)
            }
        }
    )*};
}

floats! {
    f16, f16::from_f32, f16::to_f32;
    bf16, bf16::from_f32, bf16::to_f32;
    f32, |it| it, |it| it;
    f64, f64::from, |it| it as f32;
}

/// Has each way of reducing combine `given(rank, index)`, and compares the result with `wanted`.
fn check<F: Float>(
    world: &World,
    op: ReduceOp,
    given: impl Fn(usize, usize) -> f32,
    wanted: impl Fn(usize) -> f32,
) -> PeResult {
    let (team, me, stream) = (world.team(), world.my_pe().index(), world.device().create_stream()?);
    for len in LENGTHS {
        let (source, dest) = (world.alloc::<F>(len * team.size())?, world.alloc::<F>(len)?);
        let mut values = Vec::from_iter((0..source.len()).map(|at| F::round(given(me, at))));
        source.write(&values)?;
        let compare = |way: &str, got: &[F], first: usize| {
            for (at, got) in got.iter().map(|it| it.widen()).enumerate() {
                let wanted = F::round(wanted(first + at)).widen();
                let is_right = got == wanted || got.is_nan() && wanted.is_nan();
                assert!(is_right, "{way}, {op:?} of {len}: number {at} is {got}, not {wanted}");
            }
        };
        let taken = |dest: &Slice<F>| {
            let got = dest.to_vec()?;
            dest.write(&vec![F::round(0.0); len]).map(|()| got)
        };
        team.all_reduce(&dest, &source.slice(..len), op)?;
        compare("all_reduce", &taken(&dest)?, 0);
        team.reduce_scatter(&dest, &source, op)?;
        compare("reduce_scatter", &taken(&dest)?, me * len);
        world.on(&stream).all_reduce(&team, &dest, &source.slice(..len), op)?;
        stream.synchronize()?;
        compare("on a stream", &taken(&dest)?, 0);
        team.all_reduce_values(&mut values[..len.min(701)], op)?;
        compare("all_reduce_values", &values[..len.min(701)], 0);
    }
    Ok(())
}

/// One PE gives so much that each other's one would be lost in rounding.
fn sums<F: Float>(world: &World) -> PeResult {
    let n_pes = world.n_pes();
    let given = |rank, at| if rank == at % n_pes { F::ABSORBS_ONE } else { 1.0 };
    check::<F>(world, ReduceOp::Sum, given, |_| F::ABSORBS_ONE + (n_pes - 1) as f32)
}

/// Each PE in turn gives a NaN, and then none does.
fn extremes<F: Float>(world: &World) -> PeResult {
    let n_pes = world.n_pes();
    let given = |rank, at| if rank == at % (n_pes + 1) { f32::NAN } else { rank as f32 };
    for (op, extreme) in [(ReduceOp::Min, 0), (ReduceOp::Max, n_pes - 1)] {
        let wanted = |at| if at % (n_pes + 1) == n_pes { extreme as f32 } else { f32::NAN };
        check::<F>(world, op, given, wanted)?;
    }
    Ok(())
}

#[apply(every_backend)]
fn sums_of_16_bit_floats_round_once_and_any_nan_reaches_an_extreme(backend: Backend) {
    backend.run(4, |world| {
        let all = [sums::<f16>, sums::<bf16>, extremes::<f16>, extremes::<bf16>];
        all.into_iter().chain([extremes::<f32>, extremes::<f64>]).try_for_each(|it| it(world))
    });
}

#[cfg(feature = "sim")]
#[test]
fn a_team_that_is_large_enough_for_trees_rounds_once_too() {
    Backend::named("sim").run(11, sums::<bf16>);
}
