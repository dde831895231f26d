//! How a word is spelt in the script of a request. The host and the guest both write such words.

/// Appends `word` so that any POSIX shell reads it back as one word, unexpanded.
pub fn shell_quote(word: &[u8], script: &mut Vec<u8>) {
    script.push(b'\'');
    for &byte in word {
        match byte {
            b'\'' => script.extend_from_slice(br"'\''"),
            _ => script.push(byte),
        }
    }
    script.push(b'\'');
}
