//! Exact amounts of money.

use std::{fmt, str::FromStr};

const PLACES: usize = 18;
const UNIT: u128 = 10_u128.pow(PLACES as u32);

/// A decimal with up to 18 places, held as an integer so that a budget never rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(u128);

impl Amount {
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    #[must_use]
    pub fn divided_by(self, parts: u128) -> Self {
        Self(self.0.div_ceil(parts))
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let digits = |part: &str| {
            (1..=PLACES).contains(&part.len()) && part.bytes().all(|b| b.is_ascii_digit())
        };
        (digits(whole) && digits(fraction))
            .then(|| format!("{whole}{fraction:0<PLACES$}").parse().ok())
            .flatten()
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not an amount: write digits, as in 20 or 19.99"))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:0PLACES$}", self.0 / UNIT, self.0 % UNIT);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

super::serde_as_text!(Amount);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_exact() {
        let amount = |text: &str| text.parse::<Amount>().unwrap();
        assert_eq!(amount("0.1").plus(amount("0.2")), amount("0.30"));
        assert_eq!(amount("100.00").to_string(), "100");
        assert_eq!(amount("0").to_string(), "0");
    }

    #[test]
    fn ambiguous_spellings_are_refused() {
        for text in ["", "-1", "+1", "1e3", "1,000", ".5", "5.", "NaN", "1234567890123456789"] {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
    }
}
