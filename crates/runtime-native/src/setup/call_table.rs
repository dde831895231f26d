//! A seccomp filter that tests ranges of calls' numbers.
//!
//! The library's has five instructions for each call. The kernel compiles a filter and tries it on every
//! number as it loads it, which for that one takes longer than making the namespaces.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};
use seccompiler::{BpfProgram, sock_filter};

/// The kernel's name for this ABI: its ELF machine, and the bits for 64-bit and little-endian.
pub const ARCH: u32 = 0xc000_0000
    | if cfg!(target_arch = "x86_64") {
        62
    } else if cfg!(target_arch = "aarch64") {
        183
    } else {
        243
    };
/// Where the kernel's description of a call has its number, and its ABI.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Return(u32),
    /// The filter that checks arguments decides.
    Check,
}

fn instruction(code: u32, k: u32, skip_if_true: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: skip_if_true, jf: 0, k }
}

/// The filter that gives each call its verdict, or `otherwise`. A call of another ABI goes to `checks`, which refuses it.
pub fn compile(
    verdicts: &BTreeMap<c_long, Verdict>,
    otherwise: Verdict,
    checks: BpfProgram,
) -> BpfProgram {
    // The first number after each range of calls that share a verdict.
    let mut ranges: Vec<(u32, Verdict)> = Vec::new();
    for call in 0..=verdicts.keys().last().copied().unwrap_or(0) {
        let verdict = verdicts.get(&call).copied().unwrap_or(otherwise);
        ranges.pop_if(|last| last.1 == verdict);
        ranges.push((call as u32 + 1, verdict));
    }
    let length = 4 + 2 * ranges.len() + 1;
    let decide = |program: &mut BpfProgram, verdict| {
        program.push(match verdict {
            Verdict::Return(action) => instruction(BPF_RET | BPF_K, action, 0),
            Verdict::Check => instruction(BPF_JMP | BPF_JA, (length - program.len() - 1) as u32, 0),
        });
    };
    let mut program = vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, ARCH_AT, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, ARCH, 1),
    ];
    decide(&mut program, Verdict::Check);
    program.push(instruction(BPF_LD | BPF_W | BPF_ABS, NUMBER_AT, 0));
    for (end, verdict) in ranges {
        program.push(instruction(BPF_JMP | BPF_JGE | BPF_K, end, 1));
        decide(&mut program, verdict);
    }
    decide(&mut program, otherwise);
    program.extend(checks);
    program
}

/// What `filter` returns for a call with this first argument.
#[cfg(test)]
pub fn evaluate(filter: &BpfProgram, arch: u32, call: u32, argument: u32) -> u32 {
    let words = [call, arch, 0, 0, argument, 0];
    let (mut at, mut loaded) = (0, 0);
    loop {
        let sock_filter { code, jt, jf, k } = filter[at];
        let branch = |is_true| usize::from(if is_true { jt } else { jf });
        at += 1;
        match u32::from(code) {
            BPF_RET => return k,
            BPF_ABS => loaded = words[k as usize / 4],
            BPF_JMP => at += k as usize,
            code if code == libc::BPF_ALU | libc::BPF_AND => loaded &= k,
            code if code == BPF_JMP | BPF_JEQ => at += branch(loaded == k),
            code if code == BPF_JMP | BPF_JGE => at += branch(loaded >= k),
            code => panic!("an unknown instruction, {code}"),
        }
    }
}
