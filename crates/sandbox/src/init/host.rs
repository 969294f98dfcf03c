//! The parent of a command that runs on the host. It confines nothing, but ends the command and all
//! that it started when the supervisor is gone.

use std::sync::Arc;

use rustix::process::Signal;
use skillrein_core::base::{Context, Result};

use super::{
    process_tree::{Grouping, ProcessTree},
    spawn,
};
use crate::{
    Symptoms,
    wire::{Channel, Order, Reply},
};

pub fn main(channel: &Arc<Channel>) -> Result<()> {
    let tell = |reply: Reply| channel.send(&reply, &[]).doing("reach the supervisor");
    let Ok((Order::Attach(job), streams)) = channel.receive() else { return Ok(()) };
    // Without streams of its own it shares the person's terminal, and gets the keyboard's signals.
    let grouping = if streams.is_empty() { Grouping::Ours } else { Grouping::Own };
    super::stdio::adopt(&streams)?;
    drop(streams);
    super::outlast_signals()?;
    let processes = match ProcessTree::start(job.to_command(), grouping) {
        Ok(processes) => processes,
        Err(cause) => return tell(Reply::NotStarted(cause.raw_os_error().unwrap_or(libc::EINVAL))),
    };
    super::stdio::release()?;
    tell(Reply::Started)?;
    let (orders, command) = (Arc::clone(channel), processes.first());
    spawn(move || {
        while let Ok((Order::Signal(number), _)) = orders.receive() {
            Signal::from_named_raw(number).into_iter().for_each(|signal| command.signal(signal));
        }
        command.abort();
    })?;
    loop {
        if let Some(status) = super::exit_code(processes.wait().doing("wait for the command")?) {
            let ended = Reply::Ended { status, symptoms: Symptoms::default(), lingers: false };
            return processes.release(|| channel.send(&ended, &[])).doing("reach the supervisor");
        }
    }
}
