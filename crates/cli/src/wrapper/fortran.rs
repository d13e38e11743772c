//! Makes the Fortran module from C's header, so that the calls are listed once.

use std::collections::BTreeSet;

/// C's types that Fortran has. A signal's word is the one unsigned type that it needs.
fn scalar(c_type: &str) -> Option<String> {
    Some(match c_type {
        "float" | "double" | "long double" => format!("real(c_{})", c_type.replace(' ', "_")),
        "int" | "short" | "long" | "long long" | "signed char" | "size_t" | "ptrdiff_t"
        | "int8_t" | "int16_t" | "int32_t" | "int64_t" | "uint64_t" => {
            format!("integer(c_{})", c_type.replace(' ', "_").trim_start_matches('u'))
        }
        "shmem_team_t" | "shmem_ctx_t" | "shmem_team_config_t" => format!("type({c_type})"),
        "void*" => "type(c_ptr)".into(),
        _ => return None,
    })
}

/// The lines that declare a parameter.
fn parameter(c_type: &str, name: &str) -> Option<String> {
    let Some(pointee) = c_type.strip_suffix('*').filter(|_| name != "ptr") else {
        return Some(format!("      {}, value :: {name}\n", scalar(c_type)?));
    };
    let optional = if name == "status" || name.ends_with("config") { ", optional" } else { "" };
    Some(match pointee.trim_start_matches("const ") {
        own if own.starts_with("shmem_") => format!("      {}{optional} :: {name}\n", scalar(own)?),
        // A buffer is a scalar, an array of any rank, or the element that it starts at.
        _ => format!(
            "!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n      type(*), target{optional} :: {name}(*)\n"
        ),
    })
}

/// The interface of one declaration, if it is a call that Fortran can make.
fn call(declaration: &str) -> Option<String> {
    let (head, parameters) = declaration.trim().strip_suffix(')')?.rsplit_once('(')?;
    let (result, c_name) = head.rsplit(')').next()?.trim().rsplit_once(' ')?;
    let own = c_name.strip_prefix("shmem_")?;
    let type_name = own.trim_start_matches("ctx_").split('_').next()?;
    if type_name.starts_with('u') || type_name == "char" {
        return None;
    }
    // Fortran would take these two for the constants.
    let name = match own {
        "signal_set" | "signal_add" => c_name.replace("signal", "signal_op"),
        _ => c_name.into(),
    };
    let parameters = parameters.split(',').filter(|it| it.trim() != "void");
    let parameters: Vec<_> =
        parameters.map(|it| it.trim().rsplit_once(' ')).collect::<Option<_>>()?;
    let names = parameters.iter().map(|it| it.1).collect::<Vec<_>>().join(", ");
    let mut lines = parameters
        .iter()
        .map(|(c_type, name)| parameter(c_type, name))
        .collect::<Option<String>>()?;
    let kind = if result == "void" { "subroutine" } else { "function" };
    if result != "void" {
        lines += &format!("      {} :: {name}\n", scalar(result)?);
    }
    Some(format!(
        "    {kind} {name}( &\n        {names}) &\n        bind(c, name=\"{c_name}\")\n      import\n{lines}    end {kind}\n"
    ))
}

/// The constant of a line such as `#define SHMEM_CMP_EQ 0`.
fn constant(line: &str) -> Option<String> {
    let (name, value) = line.strip_prefix("#define SHMEM_")?.split_once(' ')?;
    let (kind, value) = match value.strip_prefix("((").and_then(|it| it.split_once(')')) {
        Some((handle, number)) => (scalar(handle)?, format!("{handle}({number}")),
        None if value.starts_with('"') => ("character(*)".into(), value.into()),
        None => match value.strip_suffix('L') {
            Some(number) => (scalar("long")?, number.into()),
            None => (scalar("int")?, value.into()),
        },
    };
    Some(format!("  {kind}, parameter :: SHMEM_{name} = {value}\n"))
}

/// `header` is <shmem.h>, preprocessed with its definitions kept.
pub fn module(header: &str) -> String {
    let (directives, code): (Vec<_>, Vec<_>) = header.lines().partition(|it| it.starts_with('#'));
    let constants: String = directives.into_iter().filter_map(constant).collect();
    let code = code.join(" ").split_whitespace().collect::<Vec<_>>().join(" ").replace(" *", "*");
    // C may declare a function twice.
    let calls = String::from_iter(code.split(';').filter_map(call).collect::<BTreeSet<_>>());
    include_str!("shmem.f90.in").replace("@CONSTANTS@", &constants).replace("@CALLS@\n", &calls)
}
