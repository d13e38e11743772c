//! What belongs to one `World` is safe in another, and after its own has gone.

use std::sync::Arc;

use oxshmem::{DeviceKind, ErrorKind, Pe, ReduceOp, Settings, Signal, UniqueId, World};
use oxshmem_testing::job;

/// A job of this process alone, with its heap in host memory.
fn another_world() -> oxshmem::Result<World> {
    let mut settings = Settings::from_env()?;
    (settings.device, settings.heap_size) = (Some(DeviceKind::Cpu), (1 << 20).into());
    settings.bootstrap_interface = Some("lo".into());
    World::join(&UniqueId::new(&settings)?, Pe(0), 1, settings)
}

#[test]
fn a_slice_of_another_world_is_never_taken_for_symmetric() {
    let outcome = job(1).run(|first| {
        let (world, me) = (another_world()?, Pe(0));
        let (own, foreign) = (world.alloc::<u64>(1)?, first.alloc::<u64>(1)?);
        let (stream, team) = (world.device().create_stream()?, world.team());
        foreign.write(&[7])?;
        for refused in [
            world.put(&foreign, &[1], me),
            world.get(&mut [0], &foreign, me),
            world.put_signal(&own, &[1], Signal::set(foreign.at(0), 1), me),
            world.atomic_add(foreign.at(0), 1, me),
            team.all_reduce(&foreign, &own, ReduceOp::Sum),
            team.all_gather(&own, &foreign),
            world.on(&stream).put(&own, &foreign, me),
            world.on(&stream).get(&foreign, &own, me),
        ] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::BadAddress);
        }
        assert_eq!((own.to_vec()?, foreign.to_vec()?), (vec![0], vec![7]));
        drop((own, team));
        Ok(world.finalize()?)
    });
    outcome.unwrap();
}

#[test]
fn a_slice_of_another_world_is_a_local_buffer_only_if_the_host_can_address_it() {
    let outcome = job(1).run(|first| {
        let (world, me) = (another_world()?, Pe(0));
        let (own, foreign) = (world.alloc::<u64>(2)?, first.alloc::<u64>(1)?);
        own.write(&[0, 5])?;
        foreign.write(&[7])?;
        let put = world.put(&own.slice(..1), &foreign, me);
        let got = world.nbi(|nbi| nbi.get(&foreign, &own.slice(1..), me));
        if first.device().kind() == DeviceKind::Cpu {
            put.and(got)?;
            assert_eq!((own.to_vec()?, foreign.to_vec()?), (vec![7, 5], vec![5]));
        } else {
            assert!(
                [put, got].iter().all(|it| it.as_ref().unwrap_err().to_string().contains("GPU"))
            );
        }
        drop(own);
        Ok(world.finalize()?)
    });
    outcome.unwrap();
}

#[test]
fn a_capture_does_not_keep_its_world() {
    let outcome = job(1).run(|_| {
        let world = another_world()?;
        let (stream, engine) = (world.device().create_stream()?, Arc::downgrade(world.engine()));
        stream.begin_capture()?;
        world.on(&stream).barrier(&world.team())?;
        let _graph = stream.end_capture()?;
        world.finalize()?;
        assert_eq!(engine.strong_count(), 0);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn dropping_a_stream_ends_its_capture() {
    let outcome = job(1).run(|world| {
        let device = world.device();
        let (origin, joined) = (device.create_stream()?, device.create_stream()?);
        let (event, held) = (device.create_event()?, Arc::new(()));
        origin.begin_capture()?;
        let captured = held.clone();
        origin.call(move || _ = Arc::strong_count(&captured))?;
        origin.record(&event)?;
        joined.wait(&event)?;
        drop(origin);
        // Else its later work would go into a graph that nothing can end.
        assert!(!joined.is_capturing()?);
        // A GPU's driver lets go on a thread of its own.
        while Arc::strong_count(&held) > 1 {
            std::thread::yield_now();
        }
        Ok(())
    });
    outcome.unwrap();
}
