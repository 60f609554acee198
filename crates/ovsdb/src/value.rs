//! Column values and their JSON notation (RFC 7047, section 5.1).

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::{Number, Value};

/// The identity of a row or of a transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid([u8; 16]);

impl Uuid {
    pub const MIN: Self = Self([0; 16]);
    pub const MAX: Self = Self([0xff; 16]);
}

impl FromStr for Uuid {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |bits: u128, (index, character): (usize, char)| match index {
            8 | 13 | 18 | 23 => (character == '-').then_some(bits),
            _ => Some(bits << 4 | u128::from(character.to_digit(16)?)),
        };
        let bits = text.char_indices().try_fold(0, parse).filter(|_| text.len() == 36);
        bits.map(|bits| Self(bits.to_be_bytes())).ok_or_else(|| format!("{text:?} is not a UUID"))
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }
}

impl Serialize for Uuid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Uuid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

/// A single value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Atom {
    String(String),
    Number(Number),
    Boolean(bool),
    Uuid(Uuid),
    /// The row that an insert of the same transaction gave this name.
    Named(String),
}

impl Atom {
    pub fn into_string(self) -> Option<String> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    fn parse(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => Ok(Self::String(text)),
            Value::Number(number) => Ok(Self::Number(number)),
            Value::Bool(flag) => Ok(Self::Boolean(flag)),
            other => match other.as_array().map(Vec::as_slice) {
                Some([tag, Value::String(text)]) if tag == "uuid" => text.parse().map(Self::Uuid),
                _ => Err("a value is not a string, a number, a boolean or a UUID".to_owned()),
            },
        }
    }
}

impl From<&str> for Atom {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<&String> for Atom {
    fn from(text: &String) -> Self {
        Self::String(text.clone())
    }
}

impl From<i64> for Atom {
    fn from(number: i64) -> Self {
        Self::Number(number.into())
    }
}

impl From<Uuid> for Atom {
    fn from(uuid: Uuid) -> Self {
        Self::Uuid(uuid)
    }
}

impl Serialize for Atom {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::String(text) => text.serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::Boolean(flag) => flag.serialize(serializer),
            Self::Uuid(uuid) => ("uuid", uuid).serialize(serializer),
            Self::Named(name) => ("named-uuid", name).serialize(serializer),
        }
    }
}

/// The value of a column. A scalar is a set of one, and an optional value is a set of at most one.
///
/// The accessors skip atoms of another type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Datum {
    Set(Vec<Atom>),
    Map(Vec<(Atom, Atom)>),
}

/// Some columns of a row.
pub type Row = BTreeMap<Cow<'static, str>, Datum>;

impl Datum {
    pub fn one(atom: impl Into<Atom>) -> Self {
        Self::Set(vec![atom.into()])
    }

    pub fn set(atoms: impl IntoIterator<Item = impl Into<Atom>>) -> Self {
        Self::Set(atoms.into_iter().map(Into::into).collect())
    }

    pub fn map(pairs: impl IntoIterator<Item = (impl Into<Atom>, impl Into<Atom>)>) -> Self {
        Self::Map(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn atoms(self) -> impl Iterator<Item = Atom> {
        if let Self::Set(atoms) = self { atoms } else { Vec::new() }.into_iter()
    }

    pub fn strings(self) -> impl Iterator<Item = String> {
        self.atoms().filter_map(Atom::into_string)
    }

    pub fn uuids(self) -> impl Iterator<Item = Uuid> {
        self.atoms().filter_map(|atom| if let Atom::Uuid(uuid) = atom { Some(uuid) } else { None })
    }

    pub fn string_pairs(self) -> impl Iterator<Item = (String, String)> {
        let pairs = if let Self::Map(pairs) = self { pairs } else { Vec::new() };
        pairs.into_iter().filter_map(|(key, value)| key.into_string().zip(value.into_string()))
    }

    pub fn string(self) -> Option<String> {
        self.strings().next()
    }

    pub fn integer(self) -> Option<i64> {
        self.atoms().find_map(|atom| if let Atom::Number(number) = atom { number.as_i64() } else { None })
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Set(atoms) if atoms == &[Atom::Boolean(true)])
    }

    fn parse(mut value: Value) -> Result<Self, String> {
        let pair = |pair: &mut Value| match pair.as_array_mut().map(Vec::as_mut_slice) {
            Some([key, value]) => Ok((Atom::parse(key.take())?, Atom::parse(value.take())?)),
            _ => Err("an entry of a map is not a pair".to_owned()),
        };
        match value.as_array_mut().map(Vec::as_mut_slice) {
            Some([tag, Value::Array(items)]) if tag == "set" => {
                items.drain(..).map(Atom::parse).collect::<Result<_, _>>().map(Self::Set)
            }
            Some([tag, Value::Array(items)]) if tag == "map" => {
                items.iter_mut().map(pair).collect::<Result<_, _>>().map(Self::Map)
            }
            _ => Atom::parse(value).map(Self::one),
        }
    }
}

impl Serialize for Datum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Set(atoms) if atoms.len() == 1 => atoms[0].serialize(serializer),
            Self::Set(atoms) => ("set", atoms).serialize(serializer),
            Self::Map(pairs) => ("map", pairs).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Datum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(Value::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn a_set_of_one_may_be_bare() {
        let uuid = "0123abcd-0000-4000-8000-00000000000f";
        for notation in [json!(["uuid", uuid]), json!(["set", [["uuid", uuid]]])] {
            let uuids: Vec<_> = from_value::<Datum>(notation).unwrap().uuids().map(|uuid| uuid.to_string()).collect();
            assert_eq!(uuids, [uuid]);
        }
    }

    #[test]
    fn malformed_values_are_refused() {
        for (value, reason) in [
            (json!(null), "is not a string"),
            (json!(["set", [["set", []]]]), "is not a string"),
            (json!(["map", [["a"]]]), "is not a pair"),
            (json!(["uuid", "0123abcd-0000-4000-8000-00000000000"]), "is not a UUID"),
            (json!(["uuid", "+123abcd-0000-4000-8000-00000000000f"]), "is not a UUID"),
            (json!(["uuid", "0123abcd00000-4000-8000-00000000000f"]), "is not a UUID"),
        ] {
            let error = from_value::<Datum>(value).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    fn atom() -> impl Strategy<Value = Atom> {
        prop_oneof![
            "set|map|uuid|.{0,4}".prop_map(Atom::String),
            any::<i64>().prop_map(Atom::from),
            any::<bool>().prop_map(Atom::Boolean),
            any::<[u8; 16]>().prop_map(|bytes| Atom::Uuid(Uuid(bytes))),
        ]
    }

    proptest! {
        #[test]
        fn values_survive_the_wire(datum in prop_oneof![
            prop::collection::vec(atom(), 0..4).prop_map(Datum::Set),
            prop::collection::vec((atom(), atom()), 0..4).prop_map(Datum::Map),
        ]) {
            prop_assert_eq!(from_value::<Datum>(to_value(&datum).unwrap()).unwrap(), datum);
        }
    }
}
