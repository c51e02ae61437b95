//! The defaults and the checks for what a message holds: its key, its headers and its payload.

use chronik_results::KeyPattern;

use super::flags::LoadFlags;
use super::resolve::{MAX_MESSAGE_BYTES, one, refuse_if, within};
use crate::failure::Outcome;
use crate::load::STAMP_BYTES;
use crate::plan::{Headers, Plan};
use crate::values::Several;

/// As many as OpenMessaging draws from.
pub(super) const DEFAULT_KEYS: u64 = 10_000;
const MAX_KEYS: u64 = 1_000_000_000_000;
const MAX_HEADERS: u64 = 1000;
const MAX_HEADER_BYTES: u64 = 1 << 20;
const DEFAULT_HEADER_BYTES: u64 = 16;

impl LoadFlags {
    fn resolve_keys(&self, plan: &mut Plan) -> Outcome {
        let pattern = self.key_pattern.unwrap_or_default();
        let is_zipf = pattern == KeyPattern::Zipf;
        let count = if is_zipf { self.keys.or(Some(DEFAULT_KEYS)) } else { self.keys.filter(|count| *count > 0) };
        refuse_if(
            count.is_some() && matches!(pattern, KeyPattern::Fixed | KeyPattern::None),
            "--keys is for a --key-pattern that draws different keys",
            "Use random, sequential or zipf.",
        )?;
        refuse_if(
            self.zipf_exponent.is_some() && !is_zipf,
            "--zipf-exponent is for Zipf keys",
            "Add --key-pattern zipf.",
        )?;
        plan.messages.key_pattern = pattern;
        plan.messages.keys = count.map(|count| within("--keys", count, 1..=MAX_KEYS, "a trillion keys")).transpose()?;
        plan.messages.zipf_exponent = is_zipf.then(|| self.zipf_exponent.unwrap_or(1.0));
        Ok(())
    }

    fn resolve_headers(&self, plan: &mut Plan) -> Outcome {
        let is_alone = self.header_size.is_some() && self.headers.is_none();
        refuse_if(is_alone, "--header-size is for records that have headers", "Add --headers 1.")?;
        let count = within("--headers", self.headers.unwrap_or(0), 0..=MAX_HEADERS, "1,000 headers")?;
        let value_bytes = self.header_size.unwrap_or(DEFAULT_HEADER_BYTES);
        within(
            "--headers × --header-size",
            count.saturating_mul(value_bytes),
            0..=MAX_HEADER_BYTES,
            "1 MiB of headers",
        )?;
        plan.messages.headers = (count > 0).then_some(Headers { count: count as u32, value_bytes });
        Ok(())
    }

    pub(super) fn resolve_messages(&self, plan: &mut Plan) -> Outcome {
        self.resolve_keys(plan)?;
        self.resolve_headers(plan)?;
        plan.messages.payload_pattern = self.payload_pattern.unwrap_or_default();
        (plan.messages.payload_file, plan.messages.random_share) =
            (self.payload_file.as_ref().map(|path| path.display().to_string()), self.random_share);
        plan.messages.payload_pool = self
            .payload_pool
            .map(|count| within("--payload-pool", count, 1..=1_000_000, "1,000,000 payloads"))
            .transpose()?;
        let size = one("--message-size", self.message_size.as_ref())?.or(self.implied.payload_bytes).unwrap_or(1024);
        let checked = |flag, bytes| within(flag, bytes, 0..=MAX_MESSAGE_BYTES, "64 MiB for a message");
        plan.messages.size_bytes = checked("--message-size", size)?;
        if let Some((path, lines)) = self.payload_lines.as_ref().zip(self.implied.line_sizes) {
            plan.messages.size_bytes = if plan.reads_back() { lines.stamped_mean_bytes } else { lines.mean_bytes };
            let longest_bytes = checked("a line of --payload-lines with", lines.longest_bytes)?;
            plan.messages.payload_lines = Some((path.display().to_string(), longest_bytes));
        }
        if let Some(Several(sizes)) = &self.size_distribution {
            // The small end of a distribution still has to hold a stamp.
            let least = if plan.reads_back() { STAMP_BYTES as u64 } else { 0 };
            let sizes = sizes.iter().map(|(bytes, weight)| Ok((checked("a size of", *bytes)?.max(least), *weight)));
            plan.messages.size_distribution = sizes.collect::<Outcome<_>>()?;
            let sum = |part: fn(&(u64, u64)) -> u64| {
                plan.messages.size_distribution.iter().map(|one| part(one) as f64).sum::<f64>()
            };
            plan.messages.size_bytes =
                (sum(|(bytes, weight)| bytes * weight) / sum(|(_, weight)| *weight)).round() as u64;
        }
        Ok(())
    }
}
