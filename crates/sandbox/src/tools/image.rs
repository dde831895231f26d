//! Which files are images, and which of those a model can be sent.

use crate::{Error, ErrorKind, Result};

/// The largest image. In base64 that is 5 MB, which is the most that some models take.
pub const MAX_BYTES: u64 = 3_750_000;
const MAX_PIXELS_A_SIDE: usize = 8000;

/// A whole PNG, JPEG, GIF or WebP of up to 3.75 MB and 8,000 pixels a side.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Image {
    /// Its format, such as `image/png`.
    pub media_type: &'static str,
    /// The file's content.
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Format {
    Png,
    Jpeg,
    Gif,
    WebP,
}

impl Format {
    /// The format of a file that begins with `start`, if it is an image.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x89, b'P', b'N', b'G', b'\r', b'\n', ..] => Some(Self::Png),
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] if start.contains(&0) => {
                Some(Self::Gif)
            }
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::WebP),
            _ => None,
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg => "image/jpeg",
            Self::Gif => "image/gif",
            Self::WebP => "image/webp",
        }
    }

    /// Refuses an image that a model's provider would refuse, and with it the whole conversation.
    pub fn check(self, path: &str, bytes: &[u8]) -> Result<()> {
        let hint = "make a whole, smaller copy with exec, and read that";
        if bytes.len() as u64 > MAX_BYTES {
            let message = format!("{path} is a picture of over 3.75 MB");
            return Err(Error::new(ErrorKind::LimitExceeded, message, hint));
        }
        let size = imagesize::blob_size(bytes).ok().filter(|size| size.width.min(size.height) > 0);
        let message = match size {
            Some(size) if size.width.max(size.height) > MAX_PIXELS_A_SIDE => format!(
                "{path} is a picture of {} by {} pixels, which is over {MAX_PIXELS_A_SIDE} pixels wide or high",
                size.width, size.height
            ),
            Some(_) if self.is_complete(bytes) => return Ok(()),
            _ => format!("{path} is a picture that is damaged or cut short"),
        };
        Err(Error::invalid(message, hint))
    }

    /// Whether the file has the end that its format requires.
    fn is_complete(self, bytes: &[u8]) -> bool {
        let last = |marker: &[u8]| memchr::memmem::rfind(bytes, marker);
        match self {
            Self::Png => last(b"IEND").is_some(),
            Self::Jpeg => {
                let first_scan = memchr::memmem::find(bytes, b"\xff\xda");
                first_scan.is_some() && last(b"\xff\xd9") > first_scan
            }
            Self::Gif => bytes.iter().rfind(|byte| !b"\0\r\n".contains(byte)) == Some(&b';'),
            Self::WebP => bytes[4..].split_first_chunk().is_some_and(|(length, rest)| {
                u64::from(u32::from_le_bytes(*length)) <= rest.len() as u64
            }),
        }
    }
}
