//! From a tree to typed settings, through serde.
//!
//! Whatever attributes the application's type has, an unknown key is an error, each error knows
//! its place, and a `Duration` reads as `"50ms"`.

use std::collections::{BTreeMap, btree_map};
use std::slice;

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
};

use super::key::Key;
use super::tree::{Node, Value};
use super::{Fault, duration};

impl Node {
    pub(crate) fn decode<'de, T: Deserialize<'de>>(&'de self) -> Result<T, Fault> {
        self.feed(std::marker::PhantomData)
    }

    /// The decoded value of `key`, if it has one.
    pub(crate) fn field<'de, T: Deserialize<'de>>(
        &'de self,
        key: &str,
    ) -> Result<Option<T>, Fault> {
        self.get(key).map(Self::decode).transpose()
    }

    /// Errors get their place here, so that those of a `try_from` have one too.
    fn feed<'de, S: DeserializeSeed<'de>>(&'de self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(self).map_err(|fault| fault.or_at(self.offset))
    }

    fn table_of(&self, keys: &'static [&'static str]) -> Result<Entries<'_>, Fault> {
        let entries = self.entries()?;
        match entries.iter().find(|(key, _)| !keys.contains(&key.as_str())) {
            Some((key, node)) => Err(Fault::unknown_field(key, keys).or_at(node.offset)),
            None => Ok(Entries::new(entries)),
        }
    }
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Integer(number) => match (u64::try_from(*number), i64::try_from(*number)) {
                (Ok(unsigned), _) => visitor.visit_u64(unsigned),
                (_, Ok(signed)) => visitor.visit_i64(signed),
                _ => visitor.visit_i128(*number),
            },
            Value::Float(number) => visitor.visit_f64(*number),
            Value::Text(text) => visitor.visit_borrowed_str(text),
            Value::List(items) => {
                let mut rest = Items(items.iter());
                let decoded = visitor.visit_seq(&mut rest)?;
                rest.0.next().map_or(Ok(decoded), |extra| Err(extra.fault("one item too many")))
            }
            Value::Table(entries) => visitor.visit_map(Entries::new(entries)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.value == Value::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.table_of(&[]).and_then(|_| visitor.visit_unit())
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        // This is how serde asks for a `std::time::Duration`.
        if name == "Duration" && keys == ["secs", "nanos"] {
            let time = duration::parse(&self.value)?;
            let parts = vec![time.as_secs(), time.subsec_nanos().into()];
            return visitor.visit_seq(parts.into_deserializer());
        }
        visitor.visit_map(self.table_of(keys)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match &self.value {
            Value::Text(name) => visitor.visit_enum(BorrowedStrDeserializer::new(name)),
            Value::Table(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries::new(entries)))
            }
            _ => Err(self.fault(format_args!("expected one of {variants:?}"))),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        seq tuple tuple_struct map identifier ignored_any
    }
}

struct Items<'de>(slice::Iter<'de, Node>);

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.0.next().map(|item| item.feed(seed)).transpose()
    }
}

struct Entries<'de> {
    rest: btree_map::Iter<'de, String, Node>,
    value: Option<&'de Node>,
}

impl<'de> Entries<'de> {
    fn new(entries: &'de BTreeMap<String, Node>) -> Self {
        Self { rest: entries.iter(), value: None }
    }
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = Some(value);
        let key = seed.deserialize(Key(key));
        key.map(Some).map_err(|fault| fault.or_at(value.offset))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        self.value
            .take()
            .ok_or_else(|| Fault::custom("a value was read before its key"))?
            .feed(seed)
    }
}
