//! Undoing the escapes of URLs, JSON and HTML, and keeping track of where each byte came from.

use memchr::memchr3;

/// HTML's names for ASCII characters.
#[rustfmt::skip]
const ENTITIES: &[(&str, u8)] = &[
    ("amp", b'&'), ("apos", b'\''), ("ast", b'*'), ("bsol", b'\\'), ("colon", b':'), ("comma", b','),
    ("commat", b'@'), ("dollar", b'$'), ("equals", b'='), ("excl", b'!'), ("grave", b'`'), ("gt", b'>'),
    ("hat", b'^'), ("hyphen", b'-'), ("lbrace", b'{'), ("lbrack", b'['), ("lcub", b'{'), ("lowbar", b'_'),
    ("lpar", b'('), ("lsqb", b'['), ("lt", b'<'), ("num", b'#'), ("percnt", b'%'), ("period", b'.'),
    ("plus", b'+'), ("quest", b'?'), ("quot", b'"'), ("rbrace", b'}'), ("rbrack", b']'), ("rcub", b'}'),
    ("rpar", b')'), ("rsqb", b']'), ("semi", b';'), ("sol", b'/'), ("underbar", b'_'), ("verbar", b'|'),
    ("vert", b'|'),
];
/// The most bytes between an entity's `&` and its `;`.
const MAX_ENTITY: usize = 10;

/// A text with one level of escapes undone.
pub struct Decoded {
    pub bytes: Vec<u8>,
    /// The bytes from here on may be the start of an escape, and are left as they were.
    pub settled: usize,
    /// The end of each escape: in `bytes`, and in the source.
    ends: Vec<(usize, usize)>,
}

impl Decoded {
    /// Decodes the first `settled` bytes of `source`, and copies the rest.
    pub fn of(source: &[u8], mut settled: usize) -> Self {
        let (mut bytes, mut ends) = (Vec::with_capacity(source.len()), Vec::new());
        let (mut copied, mut from) = (0, 0);
        while let Some(skipped) = memchr3(b'%', b'\\', b'&', &source[from..settled]) {
            let at = from + skipped;
            from = at + 1;
            let (value, length) = match escape(&source[at..settled]) {
                Ok(found) => found,
                Err(NoEscape::Literal) => continue,
                Err(NoEscape::Unfinished) => {
                    settled = at;
                    break;
                }
            };
            bytes.extend_from_slice(&source[copied..at]);
            match value {
                Escaped::Byte(byte) => bytes.push(byte),
                Escaped::Character(character) => {
                    bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes())
                }
            }
            (copied, from) = (at + length, at + length);
            ends.push((bytes.len(), copied));
        }
        let settled = bytes.len() + settled - copied;
        bytes.extend_from_slice(&source[copied..]);
        Self { bytes, settled, ends }
    }

    pub fn had_escapes(&self) -> bool {
        !self.ends.is_empty()
    }

    /// Where the byte at `at` starts in the source.
    pub fn source_of(&self, at: usize) -> usize {
        match self.ends[..self.ends.partition_point(|(end, _)| *end <= at)].last() {
            Some((end, in_source)) => in_source + (at - end),
            None => at,
        }
    }
}

/// Makes `spelling`, which stands for one byte, stand for `letter`. An escape that cannot becomes a row of that letter.
pub fn respell(spelling: &mut [u8], letter: u8) {
    match spelling {
        [b'%', high, low]
        | [b'%', b'2', b'5', high, low]
        | [b'\\', b'x', high, low]
        | [b'\\', b'u', b'0', b'0', high, low] => {
            [*high, *low] =
                [letter >> 4, letter & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)])
        }
        _ => spelling.fill(letter),
    }
}

enum Escaped {
    Byte(u8),
    Character(char),
}

enum NoEscape {
    Literal,
    /// More bytes could make it one.
    Unfinished,
}

/// What the escape at the start of `text` stands for, and its length.
fn escape(text: &[u8]) -> Result<(Escaped, usize), NoEscape> {
    match text {
        [b'%', digits @ ..] => Ok((Escaped::Byte(hex(digits, 2)? as u8), 3)),
        [b'\\'] => Err(NoEscape::Unfinished),
        [b'\\', b'x', digits @ ..] => Ok((Escaped::Byte(hex(digits, 2)? as u8), 4)),
        [b'\\', b'u', digits @ ..] => Ok((character(hex(digits, 4)?)?, 6)),
        [b'\\', byte, ..] if byte.is_ascii_punctuation() => Ok((Escaped::Byte(*byte), 2)),
        [b'&', rest @ ..] => entity(rest),
        _ => Err(NoEscape::Literal),
    }
}

/// As [`escape`], for the `text` that follows an `&`.
fn entity(text: &[u8]) -> Result<(Escaped, usize), NoEscape> {
    let is_of_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'#';
    let length = text.iter().take(MAX_ENTITY).take_while(is_of_name).count();
    let name = match text.get(length) {
        Some(b';') => &text[..length],
        Some(_) => return Err(NoEscape::Literal),
        None => return Err(NoEscape::Unfinished),
    };
    let value = match name {
        [b'#', b'x' | b'X', digits @ ..] => character(number(digits, 16)?)?,
        [b'#', digits @ ..] => character(number(digits, 10)?)?,
        _ => {
            let known = ENTITIES.iter().find(|known| name.eq_ignore_ascii_case(known.0.as_bytes()));
            Escaped::Byte(known.ok_or(NoEscape::Literal)?.1)
        }
    };
    Ok((value, length + 2))
}

fn hex(text: &[u8], digits: usize) -> Result<u32, NoEscape> {
    let value = number(&text[..digits.min(text.len())], 16)?;
    if text.len() < digits { Err(NoEscape::Unfinished) } else { Ok(value) }
}

fn number(digits: &[u8], radix: u32) -> Result<u32, NoEscape> {
    let add = |sum: u32, digit: &u8| {
        sum.checked_mul(radix)?.checked_add(char::from(*digit).to_digit(radix)?)
    };
    digits.iter().try_fold(0, add).ok_or(NoEscape::Literal)
}

fn character(code: u32) -> Result<Escaped, NoEscape> {
    char::from_u32(code).map(Escaped::Character).ok_or(NoEscape::Literal)
}
