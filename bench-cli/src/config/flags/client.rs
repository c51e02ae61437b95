//! The flags that say how to get into a cluster.

use std::path::PathBuf;

use clap::Args;

#[derive(Args, Clone)]
#[group(id = "client")]
pub(crate) struct ClientFlags {
    /// Client settings: Java or librdkafka properties, or an OpenMessaging driver file
    #[arg(long, value_name = "FILE", alias = "command-config", help_heading = "Target")]
    pub(crate) client_config: Option<PathBuf>,
    /// A client setting, over the file's; repeatable
    #[arg(short = 'X', long, value_name = "KEY=VALUE", help_heading = "Target")]
    pub(crate) client_property: Vec<String>,
    /// For OAUTHBEARER: a program that prints a token, and on a second line its lifetime in seconds
    #[arg(long, value_name = "CMD", help_heading = "Target")]
    pub(crate) token_command: Option<String>,
}
