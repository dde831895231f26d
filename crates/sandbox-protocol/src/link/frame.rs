//! The wire format: `kind (1) | channel (4) | length (4) | payload | 0x0A`, big-endian.

/// The most that one frame carries.
pub const MAX_PAYLOAD: usize = 64 << 10;
/// The most that one control message may hold, over all its frames.
pub const MAX_CONTROL: usize = 32 << 20;

pub(crate) const HEADER: usize = 9;
/// A frame's last byte. Engines hold back a last byte that could begin their detach sequence, which this one never does.
const TRAILER: u8 = b'\n';

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    // None is printable, so that an engine's error text is never taken for a frame.
    Open = 0x81,
    Close,
    Interrupt,
    Credit,
    Control,
    ControlPart,
    Data,
    Diagnostic,
    Ping,
    Pong,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        [Open, Close, Interrupt, Credit, Control, ControlPart, Data, Diagnostic, Ping, Pong]
            .into_iter()
            .find(|kind| *kind as u8 == byte)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Frame<'a> {
    pub kind: Kind,
    pub channel: u32,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.kind as u8);
        out.extend_from_slice(&self.channel.to_be_bytes());
        out.extend_from_slice(&(self.payload.len() as u32).to_be_bytes());
        out.extend_from_slice(self.payload);
        out.push(TRAILER);
    }

    pub fn encoded_len(&self) -> usize {
        HEADER + self.payload.len() + 1
    }

    /// The first frame of `bytes`, or `None` while it is incomplete.
    pub fn decode(bytes: &'a [u8]) -> Result<Option<Self>, String> {
        let garbage = || {
            let start = String::from_utf8_lossy(&bytes[..bytes.len().min(300)]);
            format!("unexpected bytes {:?}", start.trim())
        };
        let Some(&first) = bytes.first() else { return Ok(None) };
        let kind = Kind::from_byte(first).ok_or_else(garbage)?;
        let Some((&[_, a, b, c, d, e, f, g, h], rest)) = bytes.split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([e, f, g, h]) as usize;
        if length > MAX_PAYLOAD {
            return Err(format!("a frame of {length} bytes"));
        }
        match rest.get(length) {
            None => Ok(None),
            Some(&TRAILER) => Ok(Some(Self {
                kind,
                channel: u32::from_be_bytes([a, b, c, d]),
                payload: &rest[..length],
            })),
            Some(_) => Err(garbage()),
        }
    }
}
