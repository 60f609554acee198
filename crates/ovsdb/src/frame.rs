//! Finds message boundaries in a stream of concatenated JSON objects, looking at each byte once.

use super::error::Fault;

const READ_SIZE: usize = 64 * 1024;

pub(crate) struct Framer {
    limit: usize,
    buffer: Vec<u8>,
    /// Where the unfinished message begins.
    start: usize,
    scanned: usize,
    depth: usize,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    Structure,
    String,
    Escape,
}

impl Framer {
    pub fn new(limit: usize) -> Self {
        Self { limit, buffer: Vec::new(), start: 0, scanned: 0, depth: 0, place: Place::Structure }
    }

    /// The buffer to append received bytes to.
    pub fn space(&mut self) -> &mut Vec<u8> {
        self.discard();
        self.buffer.reserve(READ_SIZE);
        &mut self.buffer
    }

    /// Gives back the memory of a large message that was handed out, such as a dump of the whole database.
    pub fn release(&mut self) {
        if self.start > 2 * READ_SIZE {
            self.discard();
            self.buffer.shrink_to(READ_SIZE);
        }
    }

    fn discard(&mut self) {
        self.buffer.drain(..self.start);
        self.scanned -= self.start;
        self.start = 0;
    }

    /// The next whole message, if one has arrived.
    pub fn message(&mut self) -> Result<Option<&[u8]>, Fault> {
        while let Some(&byte) = self.buffer.get(self.scanned) {
            self.scanned += 1;
            if self.scanned - self.start > self.limit {
                return Err(Fault::TooLarge(self.limit));
            }
            match (self.place, byte) {
                (Place::Structure, b'{') => self.depth += 1,
                (Place::Structure, b' ' | b'\t' | b'\r' | b'\n') if self.depth == 0 => self.start = self.scanned,
                (Place::Structure, _) if self.depth == 0 => {
                    return Err(Fault::Protocol(format!("a message begins with the byte {byte:#04x}")));
                }
                (Place::Structure, b'}') => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        let start = std::mem::replace(&mut self.start, self.scanned);
                        return Ok(Some(&self.buffer[start..self.scanned]));
                    }
                }
                (Place::Structure, b'"') | (Place::Escape, _) => self.place = Place::String,
                (Place::String, b'"') => self.place = Place::Structure,
                (Place::String, b'\\') => self.place = Place::Escape,
                _ => {}
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn split(bytes: &[u8], chunk: usize, limit: usize) -> Result<Vec<Vec<u8>>, String> {
        let mut framer = Framer::new(limit);
        let mut messages = Vec::new();
        for piece in bytes.chunks(chunk) {
            framer.space().extend(piece);
            while let Some(message) = framer.message().map_err(|fault| fault.to_string())? {
                messages.push(message.to_vec());
            }
        }
        Ok(messages)
    }

    #[test]
    fn the_limit_is_for_each_message_and_needs_no_end() {
        assert_eq!(split(br#"{"a":1}  {"a":2}"#, 100, 7).unwrap().len(), 2);
        assert_eq!(split(br#"{"a":"12"#, 1, 7).unwrap_err(), "the server sent a message of more than 7 bytes");
    }

    #[test]
    fn another_protocol_is_refused_at_its_first_byte() {
        assert!(split(b"HTTP/1.1 400", 1, 100).unwrap_err().ends_with("begins with the byte 0x48"));
    }

    #[test]
    fn a_large_message_does_not_keep_its_memory() {
        let mut framer = Framer::new(usize::MAX);
        framer.space().extend(json!({"a": "x".repeat(20 * READ_SIZE)}).to_string().bytes());
        assert!(framer.message().unwrap().is_some());
        framer.release();
        assert!(framer.space().capacity() <= 2 * READ_SIZE);
    }

    proptest! {
        #[test]
        fn messages_come_out_whole_however_they_are_cut(
            texts in prop::collection::vec(r#"[{}\[\]"\\ aé]{0,8}"#, 0..6),
            chunk in 1..40_usize,
        ) {
            let sent: Vec<_> = texts.iter().map(|text| json!({text: [{"a": text}]}).to_string().into_bytes()).collect();
            prop_assert_eq!(split(&sent.join(&b'\n'), chunk, 1000), Ok(sent));
        }

        #[test]
        fn arbitrary_bytes_give_one_outcome_however_they_are_cut(
            tail in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"{}\"\\ "[..])], 0..80),
            chunk in 1..20_usize,
        ) {
            let bytes = [b"{", &tail[..]].concat();
            prop_assert_eq!(split(&bytes, chunk, 50), split(&bytes, 100, 50));
        }
    }
}
