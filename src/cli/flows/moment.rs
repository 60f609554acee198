//! A time as a user writes it, with the precision that it was written in.

use std::ops::Range;

use jiff::{
    SignedDuration, Span, Timestamp, Zoned,
    civil::{Date, DateTime, Time},
};

const FORMS: &str = "write a time as 14:02, 2027-01-02 14:02:05 or 2027-01-02T14:02:05Z, or how long ago as 10m";

/// `14:02` is that whole minute, the last time that the local clock showed it.
pub fn parse(text: &str, now: &Zoned) -> Result<Range<Timestamp>, String> {
    let text = text.trim();
    let zoned = |time: DateTime| time.to_zoned(now.time_zone().clone()).ok().map(|it| it.timestamp());
    let clock = text.rsplit(['T', 't', ' ']).next().unwrap_or_default().split(['+', '-']).next().unwrap_or_default();
    let length = SignedDuration::from_secs(if clock.matches(':').count() == 1 { 60 } else { 1 });
    let span = |start: Timestamp, length| Some(start..start.checked_add(length).ok()?);
    let of_today = || {
        let time: Time = text.parse().or_else(|_| format!("0{text}").parse()).ok()?;
        let day = if time > now.time() { now.date().yesterday().ok()? } else { now.date() };
        zoned(day.to_datetime(time))
    };
    let range = if text.contains(':') {
        let start = text.parse().ok().or_else(|| zoned(text.parse().ok()?)).or_else(of_today);
        start.and_then(|start| span(start, length))
    } else if let Ok(ago) = text.parse::<Span>() {
        now.checked_sub(ago.abs()).ok().and_then(|start| span(start.timestamp(), length))
    } else {
        let day = text.parse::<Date>().ok();
        day.and_then(|day| Some(zoned(day.into())?..zoned(day.tomorrow().ok()?.into())?))
    };
    range.ok_or_else(|| FORMS.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_covers_the_last_unit_that_it_names() {
        let now: Zoned = "2027-01-02T15:00:00+01:00[+01:00]".parse().unwrap();
        for (text, start, seconds) in [
            ("14:02", "2027-01-02T13:02:00Z", 60),
            ("9:02", "2027-01-02T08:02:00Z", 60),
            ("16:02:05", "2027-01-01T15:02:05Z", 1),
            ("2026-12-31 14:02", "2026-12-31T13:02:00Z", 60),
            ("2027-01-02T14:02:05-05:00", "2027-01-02T19:02:05Z", 1),
            ("2027-01-02T14:02+02:00", "2027-01-02T12:02:00Z", 60),
            ("2027-01-01", "2026-12-31T23:00:00Z", 86_400),
            ("1h30m", "2027-01-02T12:30:00Z", 1),
        ] {
            let range = parse(text, &now).unwrap();
            assert_eq!(
                (range.start.to_string(), range.end.duration_since(range.start).as_secs()),
                (start.into(), seconds)
            );
        }
        assert_eq!(["25:00", "noon", "10", ""].map(|text| parse(text, &now)), [(); 4].map(|()| Err(FORMS.into())));
    }
}
