//! The compiled kernels, and the grids that they run on.

use oxshmem_core::Result;
use oxshmem_core::settings::DeviceKind;
use oxshmem_device::{Grid, Kernel, Program};
use oxshmem_engine::Engine;

use crate::abi::MAX_WORKGROUPS;

macro_rules! headers {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../kernels/", $name)))),*] };
}

const HEADERS: [(&str, &str); 13] = headers!(
    "abi.hpp" "combine.hpp" "control.hpp" "dispatch.hpp" "exchange.hpp" "fp8.hpp" "lanes.hpp"
    "low_latency_combine.hpp" "low_latency_dispatch.hpp" "pipeline.hpp" "route.hpp" "rows.hpp"
    "tally.hpp"
);

macro_rules! kernels {
    ($($name:ident)*) => {
        pub(crate) struct Kernels {
            $(pub $name: Kernel,)*
            threads: u32,
            /// The most workgroups that are sure to run at once. All ranks have the same.
            pub most_workgroups: i32,
        }

        impl Kernels {
            fn load(engine: &Engine, program: Program, threads: u32, most: u32) -> Result<Self> {
                let program = program$(.kernel(concat!("oxshmem::moe::", stringify!($name))))*;
                let module = engine.compile(&program)?;
                Ok(Self {
                    $($name: module.kernel(concat!("oxshmem::moe::", stringify!($name)))?,)*
                    threads,
                    most_workgroups: (most as i32).min(MAX_WORKGROUPS),
                })
            }
        }
    };
}

kernels!(barrier refuse reset low_latency_dispatch low_latency_combine layout route dispatch combine);

impl Kernels {
    pub fn compile(engine: &Engine, has_network: bool) -> Result<Self> {
        let (device, units) = (engine.device(), engine.compute_units());
        let (threads, depth, most) = match device.kind() {
            DeviceKind::Cpu => (2 * device.wave_width(), 8, units.clamp(2, 8)),
            // A workgroup fills its compute unit, and the proxy's kernel needs some.
            _ if has_network => (512, 16, units - (units / 4).min(4)),
            _ => (512, 16, units),
        };
        let program = Program::new("moe.hip", include_str!("../kernels/moe.hip"))
            .define("MOE_THREADS", threads)
            .define("MOE_DEPTH", depth)
            .define("MOE_HAS_NETWORK", has_network);
        let program = HEADERS.iter().fold(program, |it, &(name, text)| it.header(name, text));
        Self::load(engine, program, threads, most)
    }

    /// The workgroups of a call that may use `wanted` compute units, or all if that is 0 or less.
    pub fn workgroups(&self, wanted: i32) -> i32 {
        if wanted > 0 { wanted.min(self.most_workgroups) } else { self.most_workgroups }
    }

    pub fn grid(&self, workgroups: i32) -> Grid {
        Grid::new(workgroups as u32, self.threads)
    }
}
