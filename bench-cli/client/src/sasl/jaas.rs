//! The options in a `sasl.jaas.config`, which clients and brokers write alike.

/// A login module's options, quoted or not. `None` if a quotation does not end.
pub fn jaas_options(config: &str) -> Option<Vec<(String, String)>> {
    let (mut rest, mut found) = (config, Vec::new());
    while let Some((before, after)) = rest.split_once('=') {
        let (mut letters, mut value) = (after.trim_start().chars(), String::new());
        let quote = letters.clone().next().filter(|first| "\"'".contains(*first));
        if quote.is_some() {
            letters.next();
        }
        loop {
            match (letters.next(), quote) {
                (Some('\\'), Some(_)) => value.push(letters.next()?),
                (Some(letter), Some(quote)) if letter == quote => break,
                (Some(letter), None) if letter.is_whitespace() || letter == ';' => break,
                (Some(letter), _) => value.push(letter),
                (None, None) => break,
                (None, Some(_)) => return None,
            }
        }
        found.push((before.split_whitespace().last().unwrap_or_default().to_owned(), value));
        rest = letters.as_str();
    }
    Some(found)
}
