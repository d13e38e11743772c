//! What start-up costs in a large job.

use oxshmem_core::Bootstrap;

use crate::pes::*;

#[test]
fn a_pe_gets_only_its_own_pieces_and_equal_ones_travel_once() {
    const N_PES: usize = 24;
    let program = Program::new(|| {
        let job = join().unwrap();
        let (me, piece) =
            (job.my_pe().index(), |from: usize, to: usize| vec![(from * N_PES + to) as u8; 100]);
        let pieces = Vec::from_iter((0..N_PES).map(|to| piece(me, to)));
        let before = job.traffic();
        let got = job.all_to_all(&Vec::from_iter(pieces.iter().map(Vec::as_slice))).unwrap();
        assert_eq!(got, Vec::from_iter((0..N_PES).map(|from| piece(from, me))));
        let between = job.traffic();
        assert!(between.received - before.received < 120 * N_PES);
        assert_eq!(job.all_gather(&[7; 100]).unwrap(), vec![vec![7; 100]; N_PES]);
        assert!(job.traffic().received - between.received < 200);
        job.leave().unwrap();
    });
    assert_eq!(program.run(Method::Launcher, N_PES).0, [Some(0)]);
}

#[test]
fn pe_0_raises_its_soft_limit_on_descriptors_for_the_others() {
    let program = Program::new(|| work_and_leave(join().unwrap()));
    let (statuses, output) =
        program.in_script(r#"ulimit -Sn 32 && exec "$@""#).run(Method::Slurm, 48);
    assert_eq!(statuses, [Some(0); 48], "{output}");
}
