//! Programs as data, which the host and a kernel carry out alike.

use bytemuck::{NoUninit, cast_slice};
use oxshmem::device::{Grid, Kernel, Program};
use oxshmem::{Compare, Context, Pe, Result, Signal, Slice, TeamRank, World};
use strum::VariantArray;

/// The most words that one operation moves.
pub const MAX_WORDS: u32 = 24;
/// The default context, which is number 0 and the only one with non-blocking calls, and two more.
pub const CONTEXTS: u32 = 3;

/// What an [`Op`] does to the `len` words at `at`, which are on `pe` unless the verb is local.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, VariantArray)]
#[repr(u32)]
pub enum Verb {
    /// Puts copies of `value`.
    Put,
    /// Puts this PE's words at `local`.
    PutFrom,
    PutNbi,
    /// As `Put`, and then sets the target's word at `local` to 1, or adds 1 to it.
    SignalSet,
    SignalAdd,
    /// Gets words, which are *seen*.
    Get,
    /// Gets words into this PE's at `local`.
    GetNbi,
    Set,
    Add,
    /// These two see the word's old value.
    Fetch,
    FetchAdd,
    /// These three are local. A wait is for `value`, and a load sees the words.
    Wait,
    Load,
    Store,
    Fence,
    FenceTo,
    Quiet,
    QuietTo,
    Sync,
    Barrier,
}

#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct Op {
    pub verb: Verb,
    pub context: u32,
    pub pe: u32,
    pub at: u32,
    pub local: u32,
    pub len: u32,
    pub value: u64,
}

impl Op {
    pub const fn new(verb: Verb) -> Self {
        Self { verb, context: 0, pe: 0, at: 0, local: 0, len: 1, value: 0 }
    }

    /// How many values it sees.
    pub fn sees(&self) -> usize {
        match self.verb {
            Verb::Get | Verb::Load | Verb::Fetch | Verb::FetchAdd => self.len as usize,
            _ => 0,
        }
    }
}

/// Where scripts run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    Kernel,
}

/// One PE's means of running scripts.
pub struct Performer<'w> {
    world: &'w World,
    kernel: Option<Kernel>,
}

impl<'w> Performer<'w> {
    pub fn new(world: &'w World, side: Side) -> Result<Self> {
        let compile = || {
            let mut alike = format!("MAX_WORDS == {MAX_WORDS} && CONTEXTS == {CONTEXTS}");
            alike.extend(Verb::VARIANTS.iter().map(|&it| format!(" && {it:?} == {}", it as u32)));
            let source = format!("{}static_assert({alike});", include_str!("script.hip"));
            let program = Program::new("script.hip", source).kernel("perform_rounds");
            world.compile(&program)?.kernel("perform_rounds")
        };
        Ok(Self { world, kernel: (side == Side::Kernel).then(compile).transpose()? })
    }

    /// Runs this PE's `script` `rounds` times, each on `words` fresh zeros and after a sync, and
    /// gives all that it saw. All PEs call it.
    pub fn perform(&self, script: &[Op], words: usize, rounds: usize) -> Result<Vec<u64>> {
        let (world, memory) = (self.world, self.world.alloc::<u64>(words * rounds)?);
        let mut seen = vec![0; script.iter().map(Op::sees).sum::<usize>() * rounds];
        if let Some(kernel) = &self.kernel {
            let (device, script_bytes) = (world.device(), cast_slice::<Op, u8>(script));
            let seen_bytes = size_of_val(&*seen);
            let (ops, out) = (device.alloc(script_bytes.len() + 8)?, device.alloc(seen_bytes + 8)?);
            let stream = device.create_stream()?;
            let args = (ops.ptr(), script.len(), memory.as_ptr(), words, rounds, out.ptr());
            // SAFETY: these are the kernel's parameters, and the buffers have the sizes it needs.
            unsafe {
                device.copy(ops.ptr(), script_bytes.as_ptr(), script_bytes.len())?;
                stream.launch(kernel, Grid::new(1, 1), args)?;
                stream.synchronize()?;
                device.copy(seen.as_mut_ptr().cast(), out.ptr(), seen_bytes)?;
            }
        } else {
            seen.clear();
            for round in 0..rounds {
                world.team().sync()?;
                on_host(world, script, &memory.slice(round * words..), &mut seen)?;
            }
        }
        memory.free()?;
        Ok(seen)
    }
}

/// Runs a script once on `memory`, and completes all its contexts.
pub fn on_host(
    world: &World,
    script: &[Op],
    memory: &Slice<u64>,
    seen: &mut Vec<u64>,
) -> Result<()> {
    let others = [world.create_context()?, world.create_context()?];
    let range = |at: u32, len: u32| memory.slice(at as usize..(at + len) as usize);
    let ranges: Vec<_> =
        script.iter().map(|op| [op.at, op.local].map(|at| range(at, op.len))).collect();
    let runtime = world.engine().runtime();
    world.nbi(|nbi| {
        for (op, [at, local]) in script.iter().zip(&ranges) {
            let context: &Context =
                op.context.checked_sub(1).map_or(world, |it| &others[it as usize]);
            let (pe, word, value) = (Pe(op.pe), at.at(0), op.value);
            let words = &mut [value; MAX_WORDS as usize][..op.len as usize];
            let (raw, target) = (context.raw(), Some(TeamRank(op.pe)));
            match op.verb {
                Verb::Put => context.put(at, &*words, pe)?,
                Verb::PutFrom => context.put(at, local, pe)?,
                Verb::PutNbi => nbi.put(at, local, pe)?,
                Verb::SignalSet => {
                    context.put_signal(at, &*words, Signal::set(local.at(0), 1), pe)?
                }
                Verb::SignalAdd => {
                    context.put_signal(at, &*words, Signal::add(local.at(0), 1), pe)?
                }
                Verb::Get => context.get(&mut *words, at, pe)?,
                Verb::GetNbi => nbi.get(local, at, pe)?,
                Verb::Set => context.atomic_set(word, value, pe)?,
                Verb::Add => context.atomic_add(word, value, pe)?,
                Verb::Fetch => words[0] = context.atomic_fetch(word, pe)?,
                Verb::FetchAdd => words[0] = context.atomic_fetch_add(word, value, pe)?,
                Verb::Wait => _ = word.wait_until(Compare::Eq, value)?,
                Verb::Load => at.read(words)?,
                Verb::Store => at.write(words)?,
                Verb::Fence => context.fence()?,
                Verb::FenceTo => runtime.fence(raw, target)?,
                Verb::Quiet => context.quiet()?,
                Verb::QuietTo => runtime.quiet(raw, target)?,
                Verb::Sync => world.team().sync()?,
                Verb::Barrier => world.barrier()?,
            }
            seen.extend(&words[..op.sees()]);
        }
        Ok(())
    })
}
