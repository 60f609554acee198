//! One copy of each text that many objects have, such as the labels of a ReplicaSet's pods.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;

pub fn intern(text: &str) -> Arc<str> {
    static TEXTS: LazyLock<Mutex<Texts>> = LazyLock::new(Mutex::default);
    TEXTS.lock().get(text)
}

#[derive(Default)]
struct Texts {
    all: HashSet<Arc<str>>,
    /// How many were in use at the last sweep.
    used: usize,
}

impl Texts {
    fn get(&mut self, text: &str) -> Arc<str> {
        if let Some(known) = self.all.get(text) {
            return known.clone();
        }
        // A sweep at each doubling costs a constant for each text.
        if self.all.len() >= 2 * self.used {
            self.all.retain(|text| Arc::strong_count(text) > 1);
            self.used = self.all.len();
        }
        let new = Arc::<str>::from(text);
        self.all.insert(new.clone());
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_in_use_is_shared_and_the_others_are_forgotten() {
        let mut texts = Texts::default();
        let kept = texts.get("kept");
        (0..1000).for_each(|number| drop(texts.get(&number.to_string())));
        assert!(Arc::ptr_eq(&kept, &texts.get("kept")));
        assert!(texts.all.len() <= 3, "{:?}", texts.all);
    }
}
