//! Keeping the extended attributes and holes of a root's files, which an engine's image lacks.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use sandbox_domain::Result;
use sandbox_fs::unless_absent;
use sandbox_protocol::Request;
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use sandbox_protocol::snapshots::{self, Action, RootRecord, RootScan};

use crate::records::ListFile;
use crate::store::Store;

/// The extension of a snapshot's file of [`RootRecord`]s, with the version of its format.
pub(crate) const ROOT_ATTRIBUTES: &str = "root-1";
/// The limit on a list, which a guest is not trusted to end.
const MAX_LIST_SIZE: u64 = 2 << 30;

impl Store {
    fn root_attributes_of(&self, id: &str) -> PathBuf {
        self.dir.join(format!("{id}.{ROOT_ATTRIBUTES}"))
    }

    /// Stores what the guest says of the files in `scan` for the snapshot `id`, and syncs it.
    pub fn save_root_attributes(
        &self,
        id: &str,
        scan: RootScan,
        guest: &dyn BlockingGuest,
    ) -> Result<()> {
        let save = || {
            let talk = begin(guest, Action::SaveRootAttributes(scan))?;
            let mut records = io::Read::take(talk, MAX_LIST_SIZE);
            let mut list = BufWriter::new(File::create(self.root_attributes_of(id))?);
            while let Some(record) = snapshots::read::<RootRecord>(&mut records)? {
                snapshots::write(&mut list, &Some(record))?;
            }
            if records.limit() == 0 {
                return Err(io::Error::other("the root's attributes are over the limit of 2 GiB"));
            }
            snapshots::write(&mut list, &None::<RootRecord>)?;
            list.flush()?;
            list.get_ref().sync_data()
        };
        save().map_err(|error| self.failed(error))
    }

    /// Has the guest of a sandbox that starts from the snapshot `id` set them again. A snapshot may have none.
    pub fn restore_root_attributes(&self, id: &str, guest: &dyn BlockingGuest) -> Result<()> {
        let restore = || {
            let list = unless_absent(ListFile::open(&self.root_attributes_of(id)))?;
            let Some(mut list) = list else { return Ok(()) };
            let mut talk = begin(guest, Action::RestoreRootAttributes)?;
            while let Some(record) = list.read::<RootRecord>()? {
                snapshots::write(&mut talk, &record)?;
            }
            talk.finish()
        };
        restore().map_err(|error| self.failed(error))
    }
}

fn begin(guest: &dyn BlockingGuest, action: Action) -> io::Result<Box<dyn BlockingRequest>> {
    guest.begin(Request::Trees { trees: Vec::new(), action })
}
