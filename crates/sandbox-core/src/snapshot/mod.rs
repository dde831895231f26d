//! Saving a task, rolling it back and forking it, and recovering if one of those is cut off. Start at `handle`.
//!
//! # Saving
//!
//! The guest stops every process, and then describes and sends its directories while the engine saves the root. So
//! directories in memory, on a volume and on the host are all saved in the same way, whoever owns their files. The host
//! opens none of those files, so it follows no link.
//!
//! An engine's commit drops extended attributes and holes. So the guest lists those of the changed files, and the next
//! guest sets them again.
//!
//! # Rolling back
//!
//! A rollback replaces the sandbox. While the old one is frozen, the successor's guest, which no command has touched,
//! makes every new file under another name. Only then does the catalogue record that a change has begun. Next the old
//! sandbox is removed, the files get their names, and the catalogue records that the change is done.
//!
//! An opening may find a change that has begun and is not done. It stops the successor, whose guest may still be
//! renaming files, and restores the snapshot `before-rollback`. A new fork is marked in the same way, and is deleted if
//! it is found unfinished.
//!
//! A rollback needs no undo point if nothing has changed since the snapshot. That is so if the present list of files
//! equals the snapshot's, and no ctime in the root is later than the guest's checkpoint for that snapshot.
//!
//! # Private sandboxes
//!
//! A private sandbox may have an unpacked snapshot as the lower layer of an overlay. A helper sandbox's guest writes
//! that layer in an ordinary restore, so the host still opens no sandbox's file.

pub mod fork;
pub mod gc;
pub mod handle;
pub mod recover;
pub mod remount;
pub mod restore;
pub mod results;
pub mod root;
pub mod save;
pub mod store;
mod unpack;
