//! The login in a Java client's `sasl.jaas.config`.

use chronik_client::sasl::jaas_options;

/// It has no `Debug`, so that no log can show it.
pub(super) enum LoginModule {
    /// A user name and a password.
    Password([String; 2]),
    /// With all of its options.
    OAuth(Vec<(String, String)>),
}

/// The error shows nothing of the text.
pub(super) fn parse(config: &str) -> Result<LoginModule, &'static str> {
    let module = config.split_whitespace().next().unwrap_or_default();
    let options = jaas_options(config).ok_or("give each value that begins with a quotation mark another at its end")?;
    let option = |name: &str| options.iter().find(|(found, _)| found == name).map(|(_, value)| value.clone());
    if module.contains("OAuthBearerLoginModule") {
        return Ok(LoginModule::OAuth(options));
    }
    if !["PlainLoginModule", "ScramLoginModule"].iter().any(|known| module.contains(known)) {
        return Err("give a PlainLoginModule, a ScramLoginModule or an OAuthBearerLoginModule: Kerberos is not built \
                    in, and AWS IAM needs OAUTHBEARER with a --token-command");
    }
    if option("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err("give a user's own login: librdkafka cannot use a delegation token (`tokenauth=true`)");
    }
    let both = option("username").zip(option("password")).map(|both| LoginModule::Password(both.into()));
    both.ok_or("give it username=\"…\" and password=\"…\", and end it with a semicolon. A line that goes on ends with a backslash, and no space after that")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(config: &str) -> Result<[String; 2], &'static str> {
        let LoginModule::Password(login) = parse(config)? else { panic!("it has no password") };
        Ok(login)
    }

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
