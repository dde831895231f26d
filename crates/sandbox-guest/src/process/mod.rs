//! Starting, finding and killing processes, and the guest's ends of their pipes and terminals.

pub mod children;
pub mod mark;
pub mod pty;
pub mod signals;
pub mod stream;
pub mod tree;
