//! `oshrun` in the place of `mpirun`, and programs that use MPI too.

use rstest::rstest;

use crate::site::{Site, site};

#[rstest]
fn oshrun_takes_open_mpis_flags_and_sets_its_variables(site: Site) {
    let flags = "-np 2 --oversubscribe --allow-run-as-root --bind-to none --map-by slot -x HOME \
        -x A=b=c --mca btl self -H localhost:2 --wdir project --timeout 60";
    let show =
        "echo $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_SIZE $A $OMPI_MCA_btl ${PWD##*/} $0";
    let printed = site.run(&format!("oshrun {flags} sh -c '{show}' -np | sort"));
    assert_eq!(printed, "0/2 b=c self project -np\n1/2 b=c self project -np\n");
}

#[rstest]
#[case("-np 2 --host elsewhere true", "use mpirun")]
#[case("-np 2 --hostfile hosts true", "use mpirun")]
#[case("-np 2 -x =1 true", "no name of a variable")]
#[case("-np 2 --wdir absent true", "absent")]
#[case("-np 2 --mca btl", "needs a value")]
fn oshrun_names_a_mistake(site: Site, #[case] words: &str, #[case] phrase: &str) {
    let (status, why) = site.fail(&format!("oshrun {words}"));
    assert!(status == 2 && why.contains(phrase), "status {status}: {why}");
}

#[cfg(feature = "ro")]
mod ro {
    use super::*;

    const ON_LOOPBACK: &str =
        "export ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME=lo OMPI_MCA_oob_tcp_if_include=lo";
    const RIGHT: &str = "2 ranks, 2 PEs, word 7\n";

    #[rstest]
    fn mpi_starts_before_init_or_with_it(
        site: Site,
        #[values("-DMPI_LATER", "-DCOMMUNICATOR=MPI_COMM_WORLD", "-DCOMMUNICATOR=MPI_COMM_NULL")]
        how: &str,
    ) {
        site.run(&format!("oshc++ -O0 -Wall -Wextra -Werror {how} with_mpi.hip"));
        for backend in ["ipc", "ro"] {
            assert_eq!(
                site.run(&format!("{ON_LOOPBACK}; oshrun -n 2 --backend {backend} ./a.out")),
                RIGHT
            );
        }
    }

    #[rstest]
    fn pes_that_meet_by_mpi_and_an_id_are_checked_as_one_job(site: Site) {
        site.run(
            "oshc++ --check with_mpi.hip -o right; oshc++ --check -DRACY with_mpi.hip -o racy",
        );
        assert_eq!(site.run(&format!("{ON_LOOPBACK}; oshrun -n 2 ./right")), RIGHT);
        let check = format!("{ON_LOOPBACK}; oxshmem check -n 2 --schedules 1");
        site.shell(&format!("{check} ./right")).expect(0, &["0 findings"]);
        site.shell(&format!("{check} ./racy")).expect(1, &["race"]);
        site.shell(&format!("{check} sh -c 'exec ./racy'")).expect(2, &["--mpi"]);
        site.shell(&format!("{check} --mpi sh -c 'exec ./racy'")).expect(1, &["race"]);
    }
}
