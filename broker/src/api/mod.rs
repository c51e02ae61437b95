//! Kafka's APIs, one to a file. Each declares the versions that it serves, and what is advertised
//! is derived from the same list that dispatches.

mod acl_filter;
mod broker;
mod buffer_pool;
mod fetch;
mod limits;
mod produce;
mod rate_limiter;
mod response;
mod sasl;
mod session;
mod setting_values;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub(crate) use broker::Broker;
use bytes::{Bytes, BytesMut};
use chronik_wire::frame::Header;
use chronik_wire::{Malformed, decode_within};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Request, StrBytes};
pub(crate) use response::Response;
use session::Caller;
pub(crate) use session::Session;

use crate::ids::PartitionId;
use crate::metadata::{Image, Refusal, Topic};

/// A request of up to this size is decoded on its connection's thread.
const SMALL_BYTES: usize = 32 << 10;

/// The isolation level of a reader that sees only what transactions have committed.
const READ_COMMITTED: i8 = 1;

/// A response frame that is not ready yet.
pub(crate) type PendingResponse = BoxFuture<'static, Result<Response, Malformed>>;

/// Who asks, and in which version.
struct Call {
    version: i16,
    caller: Arc<Caller>,
}

trait Serve: Request + Send + 'static {
    const SERVED: RangeInclusive<i16>;
    /// Whether the work starts on arrival, and not when all earlier requests have been answered.
    const STARTS_AT_ONCE: bool = false;
    const MAX_FIELDS: usize = limits::FIELDS;

    /// Whether even a small request may be much work, which is then done in the background.
    fn is_heavy(&self, _image: &Image) -> bool {
        false
    }

    fn serve(self, broker: &Broker, call: &Call) -> impl Future<Output = Self::Response> + Send;
}

fn begin<R: Serve>(
    broker: &Arc<Broker>,
    header: Header,
    call: Call,
    body: &[u8],
) -> Result<PendingResponse, Malformed> {
    // A copy, so that a request that waits does not pin the connection's read buffer.
    let (mut bytes, is_small) = (Bytes::copy_from_slice(body), body.len() <= SMALL_BYTES);
    let decode = move |bytes: &mut Bytes| decode_within::<R>(bytes, header.version, R::MAX_FIELDS);
    let request = is_small.then(|| decode(&mut bytes)).transpose()?;
    let is_heavy = request.as_ref().is_none_or(|request| request.is_heavy(&broker.replicas.image()));
    let (background, broker) = (is_heavy.then(|| broker.background.clone()), Arc::clone(broker));
    let work = async move {
        let (request, mut out) = (request.map_or_else(|| decode(&mut bytes), Ok)?, Vec::new());
        header.respond(&mut out, &request.serve(&broker, &call).await)?;
        Response::within(out, &broker.unread_answers)
    };
    let work = match background {
        Some(background) => async move { background.answer(work).await }.boxed(),
        None => work.boxed(),
    };
    Ok(match R::STARTS_AT_ONCE {
        true => tokio::spawn(work).map(|joined| joined.map_err(Malformed::because)?).boxed(),
        false => work,
    })
}

macro_rules! apis {
    ($($module:ident: $request:ident,)*) => {
        $(mod $module;)*
        use kafka_protocol::messages::{$($request),*};

        /// Every API key that is served, with its versions.
        const SERVED: &[(i16, RangeInclusive<i16>)] = &[
            (ApiKey::Produce as i16, produce::SERVED),
            (ApiKey::Fetch as i16, fetch::SERVED),
            (ApiKey::SaslHandshake as i16, sasl::HANDSHAKE_SERVED),
            (ApiKey::SaslAuthenticate as i16, sasl::AUTHENTICATE_SERVED),
            $(($request::KEY, <$request as Serve>::SERVED)),*
        ];

        fn dispatch(broker: &Arc<Broker>, header: Header, call: Call, body: &[u8]) -> Option<Result<PendingResponse, Malformed>> {
            match header.api as i16 {
                $($request::KEY => Some(begin::<$request>(broker, header, call, body)),)*
                _ => None,
            }
        }
    };
}

apis! {
    list_offsets: ListOffsetsRequest,
    metadata: MetadataRequest,
    offset_commit: OffsetCommitRequest,
    offset_fetch: OffsetFetchRequest,
    find_coordinator: FindCoordinatorRequest,
    join_group: JoinGroupRequest,
    heartbeat: HeartbeatRequest,
    leave_group: LeaveGroupRequest,
    sync_group: SyncGroupRequest,
    api_versions: ApiVersionsRequest,
    create_topics: CreateTopicsRequest,
    delete_topics: DeleteTopicsRequest,
    init_producer_id: InitProducerIdRequest,
    offset_for_leader_epoch: OffsetForLeaderEpochRequest,
    describe_configs: DescribeConfigsRequest,
    delete_groups: DeleteGroupsRequest,
    describe_quorum: DescribeQuorumRequest,
    describe_groups: DescribeGroupsRequest,
    list_groups: ListGroupsRequest,
    delete_records: DeleteRecordsRequest,
    create_partitions: CreatePartitionsRequest,
    incremental_alter_configs: IncrementalAlterConfigsRequest,
    offset_delete: OffsetDeleteRequest,
    describe_cluster: DescribeClusterRequest,
    alter_configs: AlterConfigsRequest,
    add_raft_voter: AddRaftVoterRequest,
    remove_raft_voter: RemoveRaftVoterRequest,
    alter_partition_reassignments: AlterPartitionReassignmentsRequest,
    list_partition_reassignments: ListPartitionReassignmentsRequest,
    elect_leaders: ElectLeadersRequest,
    unregister_broker: UnregisterBrokerRequest,
    describe_log_dirs: DescribeLogDirsRequest,
    describe_topic_partitions: DescribeTopicPartitionsRequest,
    describe_acls: DescribeAclsRequest,
    create_acls: CreateAclsRequest,
    delete_acls: DeleteAclsRequest,
    describe_user_scram_credentials: DescribeUserScramCredentialsRequest,
    alter_user_scram_credentials: AlterUserScramCredentialsRequest,
    describe_client_quotas: DescribeClientQuotasRequest,
    alter_client_quotas: AlterClientQuotasRequest,
    update_features: UpdateFeaturesRequest,
    add_partitions_to_txn: AddPartitionsToTxnRequest,
    add_offsets_to_txn: AddOffsetsToTxnRequest,
    end_txn: EndTxnRequest,
    txn_offset_commit: TxnOffsetCommitRequest,
    write_txn_markers: WriteTxnMarkersRequest,
    describe_producers: DescribeProducersRequest,
    describe_transactions: DescribeTransactionsRequest,
    list_transactions: ListTransactionsRequest,
    consumer_group_heartbeat: ConsumerGroupHeartbeatRequest,
    consumer_group_describe: ConsumerGroupDescribeRequest,
}

/// Begins a request. A response that is ready is appended to `out`. A login's step is over when this returns, so
/// no later request can overtake it.
pub(crate) async fn handle(
    broker: &Arc<Broker>,
    session: &mut Session,
    (mut frame, read_at): (BytesMut, tokio::time::Instant),
    out: &mut Vec<u8>,
) -> Result<Option<PendingResponse>, Malformed> {
    if session.awaits_bare_token() {
        return sasl::bare_token(broker, session, &frame, out).map(|()| None);
    }
    let caller = session.caller(Header::client_id_bytes(&frame));
    let header = Header::read(&mut frame)?;
    let is_served =
        SERVED.iter().any(|(key, versions)| *key == header.api as i16 && versions.contains(&header.version));
    let unserved = || Malformed(format!("{:?} version {} is not served", header.api, header.version));
    let call = Call { version: header.version, caller };
    match header.api {
        ApiKey::ApiVersions if !is_served => api_versions::refuse(header, out).map(|()| None),
        _ if !is_served => Err(unserved()),
        ApiKey::SaslHandshake => sasl::handshake(session, header, frame.freeze(), out).map(|()| None),
        ApiKey::SaslAuthenticate => {
            sasl::authenticate(broker, session, header, frame.freeze(), out).await.map(|()| None)
        }
        api if api != ApiKey::ApiVersions && !session.is_logged_in() => {
            Err(Malformed(format!("{api:?} came without a login, or after its session had ended")))
        }
        ApiKey::Produce => produce::handle(broker, header, call, (frame, read_at), out).await,
        ApiKey::Fetch => fetch::begin(broker, header, call, &frame).map(Some),
        _ => dispatch(broker, header, call, &frame).ok_or_else(unserved)?.map(Some),
    }
}

/// How much of a request stays in memory until it is answered. Produced records do not.
pub(crate) fn held_bytes(frame: &[u8]) -> usize {
    if is_produce(frame) { 0 } else { frame.len() }
}

fn is_produce(frame: &[u8]) -> bool {
    frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
}

/// The error code and the message of an admin request's result.
fn verdict(outcome: Result<(), Refusal>) -> (i16, Option<StrBytes>) {
    outcome.map_or_else(|refusal| (refusal.code, Some(text(refusal))), |()| (0, None))
}

/// The partition that an admin request names.
fn partition_named(image: &Image, topic: &str, index: i32) -> Result<PartitionId, Refusal> {
    let unknown = || Refusal::new(ResponseError::UnknownTopicOrPartition, "the partition does not exist");
    image.partition_named(topic, index).ok_or_else(unknown)
}

/// Versions of a request before `first_version` have another error for a producer that was fenced.
fn fenced_as_of(first_version: i16, call: &Call, error: ResponseError) -> ResponseError {
    let is_too_old = error == ResponseError::ProducerFenced && call.version < first_version;
    if is_too_old { ResponseError::InvalidProducerEpoch } else { error }
}

/// Each topic that still exists, with the indexes of its partitions among these, which are in order.
fn by_topic(image: &Image, partitions: impl IntoIterator<Item = PartitionId>) -> Vec<(&Topic, Vec<i32>)> {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|one, other| one.topic == other.topic);
    topics
        .filter_map(|ids| Some((&**image.topic(ids[0].topic)?, ids.iter().map(|id| id.index as i32).collect())))
        .collect()
}

fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

fn text(value: impl ToString) -> StrBytes {
    StrBytes::from_string(value.to_string())
}

/// A client's timeout. Negative ones are zero.
fn millis(value: i32) -> std::time::Duration {
    std::time::Duration::from_millis(value.max(0) as u64)
}
