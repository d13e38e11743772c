//! Start-up from the variables that other launchers set.

use std::time::Duration;

use oxshmem_boot::{Job, launched};
use oxshmem_core::{Bootstrap, Pe};
use oxshmem_testing::assert_has;
use rstest::rstest;

use crate::pes::*;

/// `#` stands for the rank and `%` for the job.
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_LOCAL_RANK=# PMIX_NAMESPACE=% \
                        OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2";
const TORCHRUN: &str = "TORCHELASTIC_RUN_ID=none MASTER_PORT=% RANK=# LOCAL_RANK=# WORLD_SIZE=2 \
                        LOCAL_WORLD_SIZE=2";
const SRUN: &str = "SLURM_JOB_ID=1 SLURM_STEP_ID=% SLURM_PROCID=# SLURM_LOCALID=# \
                    SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1";
const ONE_SRUN_TASK: &str = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_LOCALID=0 \
                             SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1";
const FLUX: &str = "FLUX_JOB_ID=% FLUX_TASK_RANK=# FLUX_TASK_LOCAL_ID=# FLUX_JOB_SIZE=2 \
                    FLUX_JOB_NNODES=1";
const JSRUN: &str = "PMIX_NAMESPACE=% PMIX_RANK=# JSM_NAMESPACE_RANK=# JSM_NAMESPACE_SIZE=2 \
                     JSM_NAMESPACE_LOCAL_RANK=# JSM_NAMESPACE_LOCAL_SIZE=2";
const PALS: &str = "PALS_APID=% PALS_RANKID=# PALS_LOCAL_RANKID=# PALS_LOCAL_SIZE=2";
const PLAIN_TORCH: &str = "MASTER_ADDR=localhost MASTER_PORT=% RANK=# LOCAL_RANK=# WORLD_SIZE=2";

fn variables(text: &str, job: u32, rank: usize) -> impl Iterator<Item = (&str, String)> {
    let job = (std::process::id() * 10 + job).to_string();
    text.split_whitespace().map(move |pair| {
        let (name, value) = pair.split_once('=').unwrap();
        (name, value.replace('#', &rank.to_string()).replace('%', &job))
    })
}

#[rstest]
#[case(0, OPEN_MPI, "")]
#[case(0, SRUN, "")]
#[case(0, TORCHRUN, "")]
#[case(2, TORCHRUN, ONE_SRUN_TASK)]
#[case(0, FLUX, ONE_SRUN_TASK)]
#[case(0, JSRUN, "")]
#[case(0, PALS, "PMI_RANK=# PMI_SIZE=2")]
#[case(2, PALS, "WORLD_SIZE=2")]
#[case(0, PLAIN_TORCH, "")]
#[case(2, PLAIN_TORCH, ONE_SRUN_TASK)]
#[case(0, "PMIX_NAMESPACE=% PMIX_RANK=# LOCAL_RANK=#", "WORLD_SIZE=2")]
fn two_jobs_of_one_launcher_do_not_meet(
    #[case] first: u32,
    #[case] inner: &str,
    #[case] outer: &str,
) {
    let program = Program::new(|| {
        let job = join().unwrap();
        assert_eq!((job.my_pe().index(), job.n_pes()), (rank(), 2));
        let name = std::env::var("JOB").unwrap().into_bytes();
        assert_eq!(job.all_gather(&name).unwrap(), [name.clone(), name]);
        job.leave().unwrap();
    });
    let text = format!("{outer} {inner} JOB=%");
    let order = [(0, 0), (1, 1), (1, 0), (0, 1)];
    for pe in order.map(|(job, rank)| program.spawn(variables(&text, first + job, rank))) {
        pe.succeed();
    }
}

#[rstest]
#[case(TORCHRUN, "LOCAL_WORLD_SIZE=1 MASTER_ADDR=127.0.0.1")]
#[case(FLUX, "FLUX_JOB_NNODES=2 OXSHMEM_BOOTSTRAP_ADDRESS=127.0.0.1")]
#[case(SRUN, "SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=127.0.0.[1-2]")]
#[case(
    OPEN_MPI,
    "OMPI_COMM_WORLD_LOCAL_SIZE=1 PMIX_SERVER_URI2=# OXSHMEM_BOOTSTRAP_ADDRESS=127.0.0.1"
)]
fn ranks_on_several_machines_meet_at_the_first(#[case] launcher: &str, #[case] change: &str) {
    let program = Program::new(|| {
        let job = join().unwrap();
        assert_eq!((job.my_pe().index(), job.n_pes(), job.local_size()), (rank(), 2, 1));
        work_and_leave(job);
    });
    let home = tempfile::tempdir().unwrap();
    let text = format!("{launcher} {change} ROCSHMEM_BOOTSTRAP_HOSTID=machine#");
    let key = [("OXSHMEM_KEY_FILE", home.path().join("key").display().to_string())];
    // The second job has the first one's port.
    for _ in 0..2 {
        for pe in [1, 0].map(|rank| program.spawn(variables(&text, 5, rank).chain(key.clone()))) {
            pe.succeed();
        }
    }
}

#[rstest]
#[case::mpich("MPI_LOCALNRANKS=2 PMI_SIZE=2", "PMI_RANK=# MPI_LOCALRANKID=#")]
#[case::mvapich("MV2_COMM_WORLD_SIZE=2", "MV2_COMM_WORLD_RANK=# MV2_COMM_WORLD_LOCAL_RANK=#")]
#[case::pmi("PMI_SIZE=2", "PMI_RANK=# LOCAL_RANK=#")]
fn ranks_of_a_nameless_job_meet_by_the_process_that_started_them(
    #[case] common: &str,
    #[case] own: &str,
) {
    let program = Program::new(|| {
        let job = join().unwrap();
        assert_eq!((job.my_pe().index(), job.n_pes()), (rank(), 2));
        work_and_leave(job);
    });
    let [first, second] = ["0", "1"].map(|rank| own.replace('#', rank));
    let proxy = program.in_script(&format!(
        r#"export {common}
           {second} sh -c '"$@"; exit $?' sh "$@" &
           {first} "$@" && wait $!"#,
    ));
    for job in [proxy.spawn([]), proxy.spawn([])] {
        job.succeed();
    }
}

#[rstest]
#[case("")]
#[case("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=4")]
#[case("SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0")]
#[case("RANK=0 WORLD_SIZE=1")]
#[case("RANK=8")]
#[case("PMIX_RANK=0 OMPI_MCA_orte_ess_num_procs=1")]
#[case("SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 PMIX_RANK=0")]
fn with_no_launcher_a_program_is_a_job_of_one(#[case] text: &str) {
    let program = Program::new(|| {
        assert!(!launched());
        let job = Job::from_env(&settings()).unwrap();
        assert_eq!((job.n_pes(), job.local_rank(), job.local_size()), (1, 0, 1));
        assert!(job.is_intra_node(Pe(0)) && !job.is_intra_node(Pe(1)));
        work_and_leave(job);
    });
    program.spawn(variables(text, 0, 0)).succeed();
}

#[rstest]
#[case(SRUN, "SLURM_STEP_NUM_NODES=2", 0, "its name in OXSHMEM_BOOTSTRAP_ADDRESS")]
#[case(OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE=1", 0, "its name in OXSHMEM_BOOTSTRAP_ADDRESS")]
#[case(TORCHRUN, "LOCAL_WORLD_SIZE=1 MASTER_ADDR=127.0.0.1:x", 0, r#"gives "127.0.0.1:x""#)]
#[case(TORCHRUN, "RANK=one", 0, r#"RANK="one" is no number"#)]
#[case(SRUN, "ROCSHMEM_BOOTSTRAP_TIMEOUT=1", 0, "PE 1 did not arrive within 1s")]
#[case(TORCHRUN, "ROCSHMEM_BOOTSTRAP_TIMEOUT=1", 1, "PE 0 did not arrive within 1s")]
#[case(PALS, "", 0, "give every rank that number in WORLD_SIZE")]
#[case("PMIX_RANK=#", "", 0, "PMIX_RANK shows that a launcher with PMIx started this process")]
#[case("ALPS_APP_PE=#", "", 1, "nothing says how many ranks")]
#[case(
    "PMI_RANK=# PMI_SIZE=4",
    "ROCSHMEM_BOOTSTRAP_TIMEOUT=1",
    0,
    "on several machines, give each"
)]
#[case("SLURM_PROCID=# SLURM_NTASKS=4", "ROCSHMEM_BOOTSTRAP_TIMEOUT=1", 1, "as rank 1 of 4")]
#[case("PMI_RANK=4 PMI_SIZE=4", "", 0, "PMI_RANK=4 is no rank of a job with PMI_SIZE=4")]
fn a_job_that_cannot_meet_says_why(
    #[case] launcher: &str,
    #[case] change: &str,
    #[case] rank: usize,
    #[case] message: &str,
) {
    let program = Program::new(|| assert_has(join().unwrap_err(), message));
    program.spawn(variables(&format!("{launcher} {change}"), 9, rank)).succeed();
}

/// Each has a rank on each of two machines, which are both this one.
#[test]
#[ignore = "needs MPICH: make test-ci"]
fn ci_two_jobs_of_mpichs_mpirun_do_not_meet() {
    let program = Program::new(|| {
        let name = std::env::var("JOB").unwrap().into_bytes();
        // One job's rank 0 and the other's rank 1 come first.
        std::thread::sleep(Duration::from_secs(u64::from(
            std::env::var("PMI_RANK").unwrap().as_bytes() == name,
        )));
        let job = join().unwrap();
        assert_eq!(job.all_gather(&name).unwrap(), [name.clone(), name]);
        job.leave().unwrap();
    });
    let mpirun =
        program.in_script(r#"mpirun.mpich -launcher fork -hosts 127.0.0.1,127.0.0.2 -n 2 "$@""#);
    let home = tempfile::tempdir().unwrap();
    let start = |job: &str| {
        let key = home.path().join("key").display().to_string();
        mpirun.spawn([
            ("JOB", job.into()),
            ("OXSHMEM_KEY_FILE", key),
            ("OXSHMEM_BOOTSTRAP_ADDRESS", "127.0.0.1".into()),
        ])
    };
    ["0", "1"].map(start).into_iter().for_each(|job| _ = job.succeed());
}
