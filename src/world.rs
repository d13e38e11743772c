//! This process as a PE.

use std::ops::Deref;
use std::sync::Arc;

use oxshmem_boot::{Job, UniqueId};
use oxshmem_device::{Device, Module, Program, Stream};
use oxshmem_engine::{Engine, join};

use crate::{BackendKind, Context, OnStream, Pe, Pod, Result, Settings, Symmetric, Team};

/// This process's part in a job. It dereferences to the default [`Context`], and any thread may
/// use it.
///
/// End it with [`finalize`](Self::finalize). Dropping it instead, as an error or a panic does,
/// counts as this PE's failure and ends the others.
///
/// ```
/// let world = oxshmem::World::init()?;
/// println!("{} of {}", world.my_pe(), world.n_pes());
/// world.finalize()?;
/// # Ok::<(), oxshmem::Error>(())
/// ```
pub struct World {
    default: Context<'static>,
    /// It is a PE of an `Explorer`, whose run may end at any call.
    pub(crate) is_explored: bool,
    /// The process that is this PE, as a forked child is not.
    process: u32,
}

impl World {
    /// Joins the job that `oxshmem run` or a cluster's launcher started this process in,
    /// with the environment's settings. With no launcher, the job has this one PE.
    pub fn init() -> Result<Self> {
        Self::init_with(Settings::from_env()?)
    }

    /// As [`init`](Self::init), with the given settings.
    pub fn init_with(settings: Settings) -> Result<Self> {
        Engine::start(join::join_launched(&settings)?, settings).map(Self::from_engine)
    }

    /// Joins, as PE `pe`, the `n_pes` processes that have `id`. One of them, or their parent, makes
    /// the id and hands it to the rest by any means.
    pub fn join(id: &UniqueId, pe: Pe, n_pes: usize, settings: Settings) -> Result<Self> {
        Engine::start(Job::join(id, pe.index(), n_pes, &settings)?, settings).map(Self::from_engine)
    }

    /// Makes a job of the ranks of one of the program's MPI communicators, which all call. A PE's
    /// number is its rank there.
    ///
    /// The program finalizes MPI itself, after the job. The `ro` backend needs it to have been
    /// started with [`Threading::Multiple`](crate::mpi::Threading::Multiple).
    #[cfg(feature = "ro")]
    pub fn init_on(
        ranks: &impl crate::mpi::traits::Communicator,
        settings: Settings,
    ) -> Result<Self> {
        // SAFETY: the communicator is borrowed for as long as its handle is used.
        let job =
            unsafe { join::join_by_mpi(std::ptr::from_ref(&ranks.as_raw()).cast(), &settings)? };
        Engine::start(job, settings).map(Self::from_engine)
    }

    pub(crate) fn from_engine(engine: Arc<Engine>) -> Self {
        oxshmem_core::probe::tell(oxshmem_core::probe::Tag::Opaque, []);
        let default = Context::wrap(engine.runtime().default_context(), engine);
        Self { default, is_explored: false, process: std::process::id() }
    }

    #[doc(hidden)]
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.default.engine
    }

    /// Completes this PE's operations and kernels, waits for all PEs, and leaves the job. In a
    /// forked child it does nothing.
    pub fn finalize(self) -> Result<()> {
        if self.process != std::process::id() {
            return Ok(());
        }
        self.engine().name("finalize", self.engine().finish())
    }

    /// Ends every PE of the job at once, with `status`.
    pub fn exit(&self, status: i32) -> ! {
        self.engine().job().end_job(status)
    }

    /// This PE's number.
    #[inline]
    pub fn my_pe(&self) -> Pe {
        self.engine().runtime().my_pe()
    }

    /// How many PEs the job has.
    #[inline]
    pub fn n_pes(&self) -> usize {
        self.engine().runtime().n_pes()
    }

    /// All PEs, in order.
    pub fn pes(&self) -> impl Iterator<Item = Pe> + Clone + use<> {
        (0..self.n_pes() as u32).map(Pe)
    }

    /// The PE that lies `steps` after this one, going round. A negative number goes back.
    pub fn pe_after(&self, steps: isize) -> Pe {
        let n_pes = self.n_pes() as isize;
        Pe(((self.my_pe().0 as isize + steps.rem_euclid(n_pes)) % n_pes) as u32)
    }

    /// How the PEs reach each other.
    pub fn backend(&self) -> BackendKind {
        self.engine().backend().kind
    }

    /// The device that holds the heap and runs kernels.
    pub fn device(&self) -> &Device {
        self.engine().device()
    }

    /// Allocates `len` zeroed values on every PE. All PEs make the same call, which is a barrier.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Symmetric<'_, T>> {
        self.engine().waiting("alloc", || Symmetric::new(self.engine(), len))
    }

    /// A new context, whose operations are ordered and completed apart from all others.
    pub fn create_context(&self) -> Result<Context<'_>> {
        Context::create(self.engine(), self.engine().runtime().world().members())
    }

    /// The team of all PEs, in which a rank equals the PE's number.
    #[inline]
    pub fn team(&self) -> Team<'_> {
        Team::borrow(self.engine(), self.engine().runtime().world())
    }

    /// The team of the PEs that reach each other's heaps by load and store.
    pub fn shared_team(&self) -> Team<'_> {
        Team::borrow(self.engine(), self.engine().runtime().shared())
    }

    /// Completes the default context's operations, and waits until all PEs have done so.
    pub fn barrier(&self) -> Result<()> {
        self.team().barrier()
    }

    /// The calls that `stream` carries out in its own order.
    pub fn on<'a>(&'a self, stream: &'a Stream) -> OnStream<'a> {
        OnStream { engine: self.engine(), stream, is_explored: self.is_explored }
    }

    /// Compiles HIP or CUDA source for the device, or finds it in the cache on disk. Its kernels may
    /// call all of `<rocshmem/rocshmem.hpp>` for as long as this PE is in the job.
    ///
    /// ```
    /// use oxshmem::device::{Grid, Program};
    ///
    /// const SOURCE: &str = r#"
    ///     #include <rocshmem/rocshmem.hpp>
    ///     using namespace rocshmem;
    ///     __global__ void greet(int* inbox) {
    ///         rocshmem_int_p(inbox, rocshmem_my_pe(), (rocshmem_my_pe() + 1) % rocshmem_n_pes());
    ///     }"#;
    ///
    /// oxshmem::launch(2, |world| {
    ///     let module = world.compile(&Program::new("greet.hip", SOURCE).kernel("greet"))?;
    ///     let (inbox, stream) = (world.alloc::<i32>(1)?, world.device().create_stream()?);
    ///     // SAFETY: the kernel takes one pointer, and writes one `int` of the heap.
    ///     unsafe { stream.launch(&module.kernel("greet")?, Grid::new(1, 1), (inbox.as_ptr(),))? };
    ///     world.on(&stream).barrier(&world.team())?;
    ///     stream.synchronize()?;
    ///     assert_eq!(inbox.to_vec()?, [world.pe_after(-1).0 as i32]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), oxshmem::Error>(())
    /// ```
    pub fn compile(&self, program: &Program) -> Result<Module> {
        self.engine().call("compile", || self.engine().compile(program))
    }
}

impl Deref for World {
    type Target = Context<'static>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.default
    }
}
