//! The login in a Java client's `sasl.jaas.config`.

/// The value of `name` among a login module's options, quoted or not.
fn option(config: &str, name: &str) -> Option<String> {
    let mut rest = config;
    loop {
        let (before, after) = rest.split_once('=')?;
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
        if before.split_whitespace().last() == Some(name) {
            return Some(value);
        }
        rest = letters.as_str();
    }
}

/// The user name and the password. The error shows nothing of the text.
pub(super) fn login(config: &str) -> Result<[String; 2], &'static str> {
    let module = config.split_whitespace().next().unwrap_or_default();
    if !["PlainLoginModule", "ScramLoginModule"].iter().any(|known| module.contains(known)) {
        return Err("give a PlainLoginModule or a ScramLoginModule: Kerberos, OAuth and IAM are not built in");
    }
    if option(config, "tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err("give a user's own login: librdkafka cannot use a delegation token (`tokenauth=true`)");
    }
    let both = option(config, "username").zip(option(config, "password"));
    both.map(Into::into).ok_or("give it username=\"…\" and password=\"…\", and end it with a semicolon")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_read_in_any_order_and_quoting() {
        for (options, expected) in [
            (r#"username="al" password="a b;c=";"#, Some(["al", "a b;c="])),
            (r#"password = 'username="x"'   username=al;"#, Some(["al", r#"username="x""#])),
            (r#"username="al"password="q\"\\";"#, Some(["al", r#"q"\"#])),
            (r#"username="al" password="open"#, None),
            ("username=al;", None),
            ("username=al password=b tokenauth=false;", Some(["al", "b"])),
            (r#"username=al password=b tokenauth="true";"#, None),
        ] {
            let found = login(&format!("org.apache.kafka.common.security.scram.ScramLoginModule required {options}"));
            assert_eq!(found.ok(), expected.map(|pair| pair.map(str::to_owned)), "{options}");
        }
        assert!(login("com.sun.security.auth.module.Krb5LoginModule required username=a password=b;").is_err());
    }
}
