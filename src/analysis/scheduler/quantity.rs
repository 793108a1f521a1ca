//! Kubernetes quantities, such as `100m`, `1.5Gi` and `1e3`.

/// In thousandths, rounded up. 0 if it is no quantity.
pub fn thousandths(text: &str) -> i128 {
    let (number, suffix) =
        text.split_at(text.find(|it: char| !matches!(it, '0'..='9' | '.' | '+')).unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let position = |suffixes: &[&str]| suffixes.iter().position(|it| *it == suffix).map(|at| at as i32);
    let parse = || {
        let (twos, tens) = match (
            position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
            position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]),
        ) {
            (Some(at), _) => (10 * (at + 1), 0),
            (_, Some(at)) => (0, 3 * (at - 3)),
            _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        };
        let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
        let tens = tens + 3 - i32::try_from(fraction.len()).ok()?;
        let scale = 10u128.checked_pow(tens.unsigned_abs())?;
        i128::try_from(if tens < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? }).ok()
    };
    parse().unwrap_or_default()
}

/// Rounded up.
pub fn whole(text: &str) -> i128 {
    thousandths(text).saturating_add(999) / 1000
}

/// As the scheduler counts it: CPU in millicores, and all else in whole units.
pub fn amount(resource: &str, text: &str) -> i64 {
    (if resource == "cpu" { thousandths(text) } else { whole(text) }).min(1 << 60) as i64
}

pub fn show(resource: &str, amount: i64) -> String {
    match resource {
        "cpu" if amount % 1000 == 0 => (amount / 1000).to_string(),
        "cpu" => format!("{amount}m"),
        _ if amount >= 1 << 20 => format!("{}Mi", amount >> 20),
        _ => amount.to_string(),
    }
}

#[cfg(test)]
#[test]
fn every_form_of_quantity_is_read_exactly() {
    let amounts = ["100m", "0.1", "1.5Gi", "1e3", "2k", "1E", "3500m", "100u", "soon", "1e99"].map(thousandths);
    assert_eq!(amounts, [100, 100, 1_610_612_736_000, 1_000_000, 2_000_000, 10i128.pow(21), 3500, 1, 0, 0]);
    assert_eq!(whole("3500m"), 4);
}
