//! The structs of a call, from a dict with their fields' names. What it lacks is zero or null.

use std::ffi::c_void;

use oxshmem_moe::calls::*;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::boundary::pointer;

pub trait Argument: Sized {
    fn of(value: &Bound<PyAny>) -> PyResult<Self>;
}

macro_rules! extracted {
    ($($type:ty: $from:ty => $convert:expr;)*) => {
        $(impl Argument for $type {
            fn of(value: &Bound<PyAny>) -> PyResult<Self> {
                value.extract::<$from>().map($convert)
            }
        })*
    };
}

extracted! {
    i32: i32 => |it| it;
    bool: bool => |it| it;
    [i64; 2]: [i64; 2] => |it| it;
    [*const c_void; 2]: [usize; 2] => |all| all.map(|it| pointer::<c_void>(it).cast_const());
    Shape: [i32; 5] => |[tokens, max_tokens, hidden, top_k, experts]| {
        Shape { tokens, max_tokens, hidden, top_k, experts }
    };
    Options: (usize, usize, f64) => |(normal_bytes, low_latency_bytes, mask_after)| {
        Options { normal_bytes, low_latency_bytes, mask_after }
    };
}

impl<T> Argument for *mut T {
    fn of(value: &Bound<PyAny>) -> PyResult<Self> {
        value.extract().map(pointer)
    }
}

impl<T> Argument for *const T {
    fn of(value: &Bound<PyAny>) -> PyResult<Self> {
        <*mut T>::of(value).map(<*mut T>::cast_const)
    }
}

impl Argument for Format {
    fn of(value: &Bound<PyAny>) -> PyResult<Self> {
        Self::from_repr(value.extract()?).ok_or_else(|| PyValueError::new_err("no such format"))
    }
}

macro_rules! structs {
    ($($type:ident { $($field:ident)* })*) => {
        $(impl Argument for $type {
            fn of(value: &Bound<PyAny>) -> PyResult<Self> {
                let dict = value.cast::<PyDict>()?;
                Ok(Self {
                    $($field: match dict.get_item(intern!(value.py(), stringify!($field)))? {
                        Some(it) => Argument::of(&it)?,
                        None => Default::default(),
                    }),*
                })
            }
        })*
    };
}

structs! {
    LowLatencyDispatch {
        shape format workgroups x topk_idx recv_x recv_scales recv_count handle cumulative_counts
        wait_costs
    }
    LowLatencyCombine { shape workgroups x topk_idx topk_weights handle out wait_costs }
    Layout {
        shape workgroups topk_idx tokens_per_rank tokens_per_node tokens_per_expert is_token_in_rank
    }
    Routing {
        shape workgroups alignment expands topk_idx is_token_in_rank tokens_per_expert plan rank_ends
        expert_counts expert_ends cumulative_counts
    }
    Dispatch {
        routing value_bytes scale_words max_received max_rows zeroes_padding has_weights has_choices x
        scales scale_strides topk_weights recv_x recv_scales recv_scale_strides recv_topk_idx
        recv_topk_weights sources
    }
    Combine { routing rows has_weights x topk_weights sources biases out out_weights }
}
