//! JSON that has one meaning, and its RFC 8785 form.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, error::Category, map::Entry};

use super::fault::{Code, Fault};

const MAX_DEPTH: u32 = 64;
/// A tiny object takes a hundred times its length in memory, so length alone is no bound.
const MAX_VALUES: u32 = 100_000;
/// RFC 8785 rounds larger integers, so that two messages would share a signature.
pub(super) const MAX_INTEGER: u64 = 1 << 53;

pub fn parse(bytes: &[u8]) -> Result<Value, Fault> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let strict = Strict { depth: 0, values_left: &Cell::new(MAX_VALUES) };
    strict.deserialize(&mut reader).and_then(|value| reader.end().map(|()| value)).map_err(|e| {
        let code = if e.classify() == Category::Data { Code::INVALID_REQUEST } else { Code::PARSE };
        code.because(e)
    })
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    depth: u32,
    values_left: &'a Cell<u32>,
}

impl Strict<'_> {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom("nested past the limit of 64 levels"));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

fn exact<E: de::Error>(magnitude: u64, value: Value) -> Result<Value, E> {
    if magnitude > MAX_INTEGER {
        return Err(E::custom("an integer above 2^53 cannot be signed: send it as a string"));
    }
    Ok(value)
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        let left = self.values_left.get().checked_sub(1);
        self.values_left.set(left.ok_or_else(|| de::Error::custom("over 100,000 values"))?);
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        exact(value.unsigned_abs(), value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        exact(value, value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let (inner, mut items) = (self.inner()?, Vec::new());
        while let Some(item) = from.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let (inner, mut members) = (self.inner()?, Map::new());
        while let Some(name) = from.next_key::<String>()? {
            match members.entry(name) {
                Entry::Vacant(slot) => slot.insert(from.next_value_seed(inner)?),
                Entry::Occupied(_) => return Err(de::Error::custom("a member appears twice")),
            };
        }
        Ok(members.into())
    }
}

pub fn canonical(value: &Value) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    write(value, &mut out);
    out
}

/// Every request and every answer passes through here, and the library that handles the hard part,
/// fractions, buffers each object twice. Writing to a vector cannot fail.
pub fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let _ = serde_json_canonicalizer::to_writer(number, out);
        }
        Value::Array(items) => write_list(*b"[]", items.iter(), out, write),
        // UTF-8 and UTF-16 order ASCII alike.
        Value::Object(members) if members.keys().all(|name| name.is_ascii()) => {
            debug_assert!(members.keys().is_sorted());
            write_list(*b"{}", members.iter(), out, write_member);
        }
        Value::Object(members) => {
            let mut sorted = Vec::from_iter(members);
            sorted.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
            write_list(*b"{}", sorted.into_iter(), out, write_member);
        }
        scalar => {
            let _ = serde_json::to_writer(out, scalar);
        }
    }
}

fn write_member((name, value): (&String, &Value), out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(&mut *out, name);
    out.push(b':');
    write(value, out);
}

fn write_list<T>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    write_item: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (n, item) in items.enumerate() {
        if n > 0 {
            out.push(b',');
        }
        write_item(item, out);
    }
    out.push(close);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arbitrary(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let text = |rng: &mut fastrand::Rng| {
            let letters = ['a', 'B', '"', '\\', '\n', '\0', '\u{7f}', 'é', '\u{fb33}', '😀'];
            String::from_iter((0..rng.usize(..4)).filter_map(|_| rng.choice(letters)))
        };
        match rng.u8(..if depth == 0 { 5 } else { 8 }) {
            0 => rng.bool().then(|| rng.bool()).into(),
            1 => rng.i64(-(1 << 53)..=1 << 53).into(),
            2 => f64::from_bits(rng.u64(..)).into(),
            3 => (f64::from(rng.i16(..)) / 8.0).into(),
            4 => text(rng).into(),
            5 => (0..rng.u8(..4)).map(|_| arbitrary(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..6)).map(|_| (text(rng), arbitrary(rng, depth - 1))).collect(),
        }
    }

    #[test]
    fn the_canonical_form_is_the_librarys() {
        let mut rng = fastrand::Rng::with_seed(8785);
        for _ in 0..2000 {
            let value = arbitrary(&mut rng, 3);
            let read = parse(value.to_string().as_bytes()).unwrap();
            let expected = serde_json_canonicalizer::to_string(&value).unwrap();
            assert_eq!(String::from_utf8(canonical(&read)).unwrap(), expected);
        }
    }

    #[test]
    fn the_limits_are_exact() {
        let nested = |n| format!("{}{}", "[".repeat(n), "]".repeat(n));
        let zeros = |n| format!("[{}]", vec!["0"; n].join(","));
        for good in [nested(64), zeros(99_999), "-9007199254740992".into()] {
            assert!(parse(good.as_bytes()).is_ok());
        }
        for bad in
            [nested(65), zeros(100_000), "9007199254740993".into(), r#"{"a":1,"a":1}"#.into()]
        {
            assert_eq!(parse(bad.as_bytes()).unwrap_err().code, Code::INVALID_REQUEST);
        }
    }
}
