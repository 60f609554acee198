//! The section `[Global]`.

use super::ini::Values;

#[derive(Clone, Copy)]
pub struct Global<'a>(pub &'a Values);

impl<'a> Global<'a> {
    pub fn get(self, name: &str) -> Option<&'a str> {
        self.0.get(&format!("global.{name}")).map(String::as_str).filter(|value| !value.is_empty())
    }
}
