//! As much of D-Bus as one call to systemd needs: a direct connection, a method call, and its answers.
//!
//! A D-Bus crate would bring a second async runtime into a program whose start is mostly page faults.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Instant;

/// The largest message that is read: far more than any reply or signal of systemd's.
const MAX_MESSAGE: usize = 16 << 20;
const FIXED_HEADER: usize = 16;
/// The mark of our byte order, which a peer on this machine has too.
const BYTE_ORDER: u8 = if cfg!(target_endian = "little") { b'l' } else { b'B' };

const METHOD_CALL: u8 = 1;
const ERROR: u8 = 3;
const SIGNAL: u8 = 4;

// The fields of a header.
const PATH: u8 = 1;
const INTERFACE: u8 = 2;
const MEMBER: u8 = 3;
const ERROR_NAME: u8 = 4;
const SIGNATURE: u8 = 8;

/// A value to send.
pub enum Value<'a> {
    Byte(u8),
    Bool(bool),
    U32(u32),
    U64(u64),
    String(&'a str),
    Path(&'a str),
    Signature(&'a str),
    /// The signature of an element, which an empty array must have too, and the elements.
    Array(&'a str, Vec<Value<'a>>),
    Struct(Vec<Value<'a>>),
    Variant(Box<Value<'a>>),
}

impl Value<'_> {
    fn signature(&self) -> String {
        match self {
            Self::Byte(_) => "y".into(),
            Self::Bool(_) => "b".into(),
            Self::U32(_) => "u".into(),
            Self::U64(_) => "t".into(),
            Self::String(_) => "s".into(),
            Self::Path(_) => "o".into(),
            Self::Signature(_) => "g".into(),
            Self::Array(element, _) => format!("a{element}"),
            Self::Struct(fields) => format!("({})", signature_of(fields)),
            Self::Variant(_) => "v".into(),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        align(out, &self.signature());
        match self {
            Self::Byte(byte) => out.push(*byte),
            Self::Bool(flag) => out.extend(u32::from(*flag).to_ne_bytes()),
            Self::U32(number) => out.extend(number.to_ne_bytes()),
            Self::U64(number) => out.extend(number.to_ne_bytes()),
            Self::String(text) | Self::Path(text) => {
                out.extend((text.len() as u32).to_ne_bytes());
                out.extend(text.bytes().chain([0]));
            }
            Self::Signature(text) => {
                out.push(text.len() as u8);
                out.extend(text.bytes().chain([0]));
            }
            Self::Array(element, items) => {
                let length_at = out.len();
                out.extend([0; 4]);
                align(out, element);
                let start = out.len();
                items.iter().for_each(|item| item.write(out));
                let length = (out.len() - start) as u32;
                out[length_at..][..4].copy_from_slice(&length.to_ne_bytes());
            }
            Self::Struct(fields) => fields.iter().for_each(|field| field.write(out)),
            Self::Variant(value) => {
                Value::Signature(&value.signature()).write(out);
                value.write(out);
            }
        }
    }
}

fn signature_of(values: &[Value<'_>]) -> String {
    values.iter().map(Value::signature).collect()
}

/// Pads `out` to where a value with this signature may start.
fn align(out: &mut Vec<u8>, signature: &str) {
    let alignment = match signature.bytes().next() {
        Some(b't' | b'(') => 8,
        Some(b'y' | b'g' | b'v') => 1,
        _ => 4,
    };
    out.resize(out.len().next_multiple_of(alignment), 0);
}

pub struct Call<'a> {
    pub path: &'a str,
    pub interface: &'a str,
    pub member: &'a str,
    pub arguments: Vec<Value<'a>>,
}

impl Call<'_> {
    fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        self.arguments.iter().for_each(|argument| argument.write(&mut body));
        let signature = signature_of(&self.arguments);
        let fields = [
            (PATH, Value::Path(self.path)),
            (INTERFACE, Value::String(self.interface)),
            (MEMBER, Value::String(self.member)),
            (SIGNATURE, Value::Signature(&signature)),
        ];
        let field =
            |(code, value)| Value::Struct(vec![Value::Byte(code), Value::Variant(Box::new(value))]);
        // No flags, and version 1 of the protocol.
        let mut message = vec![BYTE_ORDER, METHOD_CALL, 0, 1];
        Value::U32(body.len() as u32).write(&mut message);
        let serial = Value::U32(1);
        serial.write(&mut message);
        Value::Array("(yv)", fields.map(field).into()).write(&mut message);
        align(&mut message, "(");
        message.extend(body);
        message
    }
}

/// A message from the peer. `texts` are the strings and paths among its first arguments.
#[derive(Debug, PartialEq)]
pub enum Message {
    Signal { member: String, texts: Vec<String> },
    Error { name: String, texts: Vec<String> },
    Other,
}

/// Reads values from a whole message. `None` past its end.
struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, alignment: usize, length: usize) -> Option<&'a [u8]> {
        let start = self.at.next_multiple_of(alignment);
        self.at = start.checked_add(length)?;
        self.bytes.get(start..self.at)
    }

    fn length(&mut self) -> Option<usize> {
        Some(u32::from_ne_bytes(self.take(4, 4)?.try_into().ok()?) as usize)
    }

    /// A value of one of the types that a header has. The inner `None` is one that is no text.
    fn basic(&mut self, kind: u8) -> Option<Option<String>> {
        let length = match kind {
            b'u' => return self.length().map(|_| None),
            b's' | b'o' => self.length()?,
            b'g' => self.take(1, 1)?[0].into(),
            _ => return None,
        };
        let text = String::from_utf8_lossy(self.take(1, length)?).into_owned();
        self.take(1, 1).map(|_| Some(text))
    }
}

impl Message {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader { bytes, at: FIXED_HEADER - 4 };
        let end_of_fields = FIXED_HEADER.checked_add(reader.length()?)?;
        let (mut name, mut signature) = (String::new(), String::new());
        while reader.at < end_of_fields {
            let code = reader.take(8, 1)?[0];
            let kind = reader.basic(b'g')??.bytes().next()?;
            match (code, reader.basic(kind)?) {
                (MEMBER | ERROR_NAME, Some(text)) => name = text,
                (SIGNATURE, Some(text)) => signature = text,
                _ => {}
            }
        }
        reader.take(8, 0)?;
        let texts = signature.bytes().map_while(|kind| reader.basic(kind)).flatten().collect();
        Some(match bytes[1] {
            SIGNAL => Self::Signal { member: name, texts },
            ERROR => Self::Error { name, texts },
            _ => Self::Other,
        })
    }
}

/// A connection with no bus between the two ends. Every wait on it ends at its deadline.
pub struct Connection {
    stream: BufReader<UnixStream>,
    deadline: Instant,
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its answer is not D-Bus")
}

impl Connection {
    /// Logs in as the user that the kernel says we are.
    pub fn authenticate(stream: UnixStream, deadline: Instant) -> io::Result<Self> {
        let mut connection = Self { stream: BufReader::new(stream), deadline };
        // As systemd's own client does. It may overlook a call that arrives in one read with `BEGIN`.
        connection.send(b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n")?;
        for expected in ["DATA", "OK "] {
            let mut line = String::new();
            connection.before_deadline()?.take(512).read_line(&mut line)?;
            if !line.starts_with(expected) {
                let message = format!("it refused the connection: {}", line.trim());
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
            }
        }
        Ok(connection)
    }

    /// Sends the call. A connection is for one call, so any error that it then receives is this call's.
    pub fn call(&mut self, call: &Call<'_>) -> io::Result<()> {
        self.send(&call.encode())
    }

    pub fn receive(&mut self) -> io::Result<Message> {
        let mut bytes = vec![0; FIXED_HEADER];
        self.before_deadline()?.read_exact(&mut bytes)?;
        let length_at = |at| Reader { bytes: &bytes, at }.length().unwrap_or(usize::MAX);
        let (body, fields) = (length_at(4), length_at(12));
        if bytes[0] != BYTE_ORDER || body.max(fields) > MAX_MESSAGE {
            return Err(malformed());
        }
        bytes.resize(FIXED_HEADER + fields.next_multiple_of(8) + body, 0);
        self.before_deadline()?.read_exact(&mut bytes[FIXED_HEADER..])?;
        Message::decode(&bytes).ok_or_else(malformed)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.before_deadline()?.get_mut().write_all(bytes)
    }

    fn before_deadline(&mut self) -> io::Result<&mut BufReader<UnixStream>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.stream.get_ref().set_read_timeout(Some(left))?;
        self.stream.get_ref().set_write_timeout(Some(left))?;
        Ok(&mut self.stream)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// A signal has the layout of a call.
    fn signal() -> Vec<u8> {
        let arguments = vec![Value::U32(7), Value::Path("/job/7"), Value::String("done")];
        let mut bytes =
            Call { path: "/", interface: "i", member: "JobRemoved", arguments }.encode();
        bytes[1] = SIGNAL;
        bytes
    }

    #[test]
    fn an_arrays_length_leaves_out_the_padding_before_its_first_element() {
        let mut bytes = Vec::new();
        Value::Array("t", vec![Value::U64(5)]).write(&mut bytes);
        assert_eq!(bytes, [&8u32.to_ne_bytes()[..], &[0; 4], &5u64.to_ne_bytes()].concat());
    }

    #[test]
    fn a_signal_is_read_and_no_damage_to_it_is_a_panic() {
        let texts = vec!["/job/7".into(), "done".into()];
        let expected = Message::Signal { member: "JobRemoved".into(), texts };
        assert_eq!(Message::decode(&signal()), Some(expected));
        for at in 0..signal().len() {
            let mut damaged = signal();
            damaged[at] = 0xff;
            Message::decode(&damaged);
            Message::decode(&signal()[..at]);
        }
    }

    #[test]
    fn a_peer_that_refuses_or_is_silent_is_an_error() {
        for (answer, kind) in [
            ("REJECTED\r\n", io::ErrorKind::PermissionDenied),
            ("DATA\r\n", io::ErrorKind::WouldBlock),
        ] {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            theirs.write_all(answer.as_bytes()).unwrap();
            let deadline = Instant::now() + Duration::from_millis(500);
            assert_eq!(Connection::authenticate(ours, deadline).err().unwrap().kind(), kind);
        }
    }
}
