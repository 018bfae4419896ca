//! The error codes, in both of the forms that rdkafka has for them.
//!
//! Numbers below -100 are the client's own. Those from -1 up are the Kafka protocol's. The texts are
//! librdkafka's, since programs and their alerts match on them. They are those of librdkafka 2.16
//! (BSD-2-Clause, copyright Magnus Edenhill and Confluent Inc.).

use std::fmt;

/// Each row reads `number, name in Rust, name in C, text`.
macro_rules! codes {
    ($($number:literal $code:ident $c_name:ident $text:literal;)*) => {
        /// Why something failed, in the client or on a broker.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum RDKafkaErrorCode {
            $(#[doc = $text] $code = $number,)*
        }

        /// An [`RDKafkaErrorCode`] under the name that it has in C.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(i32)]
        #[allow(non_camel_case_types)]
        pub enum RDKafkaRespErr {
            $(#[doc = $text] $c_name = $number,)*
        }

        impl RDKafkaErrorCode {
            /// librdkafka's text for it, such as `Local: Timed out`.
            pub(crate) fn description(self) -> &'static str {
                match self {
                    $(Self::$code => $text,)*
                }
            }

            pub(crate) fn to_resp_err(self) -> RDKafkaRespErr {
                match self {
                    $(Self::$code => RDKafkaRespErr::$c_name,)*
                }
            }
        }

        impl From<RDKafkaRespErr> for RDKafkaErrorCode {
            fn from(error: RDKafkaRespErr) -> Self {
                match error {
                    $(RDKafkaRespErr::$c_name => Self::$code,)*
                }
            }
        }

        impl TryFrom<i32> for RDKafkaRespErr {
            type Error = UnknownErrorNumber;

            fn try_from(number: i32) -> Result<Self, UnknownErrorNumber> {
                match number {
                    $($number => Ok(Self::$c_name),)*
                    _ => Err(UnknownErrorNumber { number }),
                }
            }
        }
    };
}

/// A number that no [`RDKafkaRespErr`] has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownErrorNumber {
    /// The number.
    pub number: i32,
}

impl fmt::Display for UnknownErrorNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no error code has the number {}", self.number)
    }
}

impl std::error::Error for UnknownErrorNumber {}

impl fmt::Display for RDKafkaErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?} ({})", self.description())
    }
}

impl std::error::Error for RDKafkaErrorCode {}

codes! {
    -200 Begin RD_KAFKA_RESP_ERR__BEGIN "Err--200?";
    -199 BadMessage RD_KAFKA_RESP_ERR__BAD_MSG "Local: Bad message format";
    -198 BadCompression RD_KAFKA_RESP_ERR__BAD_COMPRESSION "Local: Invalid compressed data";
    -197 BrokerDestroy RD_KAFKA_RESP_ERR__DESTROY "Local: Broker handle destroyed for termination";
    -196 Fail RD_KAFKA_RESP_ERR__FAIL "Local: Communication failure with broker";
    -195 BrokerTransportFailure RD_KAFKA_RESP_ERR__TRANSPORT "Local: Broker transport failure";
    -194 CriticalSystemResource RD_KAFKA_RESP_ERR__CRIT_SYS_RESOURCE "Local: Critical system resource failure";
    -193 Resolve RD_KAFKA_RESP_ERR__RESOLVE "Local: Host resolution failure";
    -192 MessageTimedOut RD_KAFKA_RESP_ERR__MSG_TIMED_OUT "Local: Message timed out";
    -191 PartitionEOF RD_KAFKA_RESP_ERR__PARTITION_EOF "Broker: No more messages";
    -190 UnknownPartition RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION "Local: Unknown partition";
    -189 FileSystem RD_KAFKA_RESP_ERR__FS "Local: File or filesystem error";
    -188 UnknownTopic RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC "Local: Unknown topic";
    -187 AllBrokersDown RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN "Local: All broker connections are down";
    -186 InvalidArgument RD_KAFKA_RESP_ERR__INVALID_ARG "Local: Invalid argument or configuration";
    -185 OperationTimedOut RD_KAFKA_RESP_ERR__TIMED_OUT "Local: Timed out";
    -184 QueueFull RD_KAFKA_RESP_ERR__QUEUE_FULL "Local: Queue full";
    -183 ISRInsufficient RD_KAFKA_RESP_ERR__ISR_INSUFF "Local: ISR count insufficient";
    -182 NodeUpdate RD_KAFKA_RESP_ERR__NODE_UPDATE "Local: Broker node update";
    -181 SSL RD_KAFKA_RESP_ERR__SSL "Local: SSL error";
    -180 WaitingForCoordinator RD_KAFKA_RESP_ERR__WAIT_COORD "Local: Waiting for coordinator";
    -179 UnknownGroup RD_KAFKA_RESP_ERR__UNKNOWN_GROUP "Local: Unknown group";
    -178 InProgress RD_KAFKA_RESP_ERR__IN_PROGRESS "Local: Operation in progress";
    -177 PreviousInProgress RD_KAFKA_RESP_ERR__PREV_IN_PROGRESS "Local: Previous operation in progress";
    -176 ExistingSubscription RD_KAFKA_RESP_ERR__EXISTING_SUBSCRIPTION "Local: Existing subscription";
    -175 AssignPartitions RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS "Local: Assign partitions";
    -174 RevokePartitions RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS "Local: Revoke partitions";
    -173 Conflict RD_KAFKA_RESP_ERR__CONFLICT "Local: Conflicting use";
    -172 State RD_KAFKA_RESP_ERR__STATE "Local: Erroneous state";
    -171 UnknownProtocol RD_KAFKA_RESP_ERR__UNKNOWN_PROTOCOL "Local: Unknown protocol";
    -170 NotImplemented RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED "Local: Not implemented";
    -169 Authentication RD_KAFKA_RESP_ERR__AUTHENTICATION "Local: Authentication failure";
    -168 NoOffset RD_KAFKA_RESP_ERR__NO_OFFSET "Local: No offset stored";
    -167 Outdated RD_KAFKA_RESP_ERR__OUTDATED "Local: Outdated";
    -166 TimedOutQueue RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE "Local: Timed out in queue";
    -165 UnsupportedFeature RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE "Local: Required feature not supported by broker";
    -164 WaitCache RD_KAFKA_RESP_ERR__WAIT_CACHE "Local: Awaiting cache update";
    -163 Interrupted RD_KAFKA_RESP_ERR__INTR "Local: Operation interrupted";
    -162 KeySerialization RD_KAFKA_RESP_ERR__KEY_SERIALIZATION "Local: Key serialization error";
    -161 ValueSerialization RD_KAFKA_RESP_ERR__VALUE_SERIALIZATION "Local: Value serialization error";
    -160 KeyDeserialization RD_KAFKA_RESP_ERR__KEY_DESERIALIZATION "Local: Key deserialization error";
    -159 ValueDeserialization RD_KAFKA_RESP_ERR__VALUE_DESERIALIZATION "Local: Value deserialization error";
    -158 Partial RD_KAFKA_RESP_ERR__PARTIAL "Local: Partial response";
    -157 ReadOnly RD_KAFKA_RESP_ERR__READ_ONLY "Local: Read-only object";
    -156 NoEnt RD_KAFKA_RESP_ERR__NOENT "Local: No such entry";
    -155 Underflow RD_KAFKA_RESP_ERR__UNDERFLOW "Local: Read underflow";
    -154 InvalidType RD_KAFKA_RESP_ERR__INVALID_TYPE "Local: Invalid type";
    -153 Retry RD_KAFKA_RESP_ERR__RETRY "Local: Retry operation";
    -152 PurgeQueue RD_KAFKA_RESP_ERR__PURGE_QUEUE "Local: Purged in queue";
    -151 PurgeInflight RD_KAFKA_RESP_ERR__PURGE_INFLIGHT "Local: Purged in flight";
    -150 Fatal RD_KAFKA_RESP_ERR__FATAL "Local: Fatal error";
    -149 Inconsistent RD_KAFKA_RESP_ERR__INCONSISTENT "Local: Inconsistent state";
    -148 GaplessGuarantee RD_KAFKA_RESP_ERR__GAPLESS_GUARANTEE "Local: Gap-less ordering would not be guaranteed if proceeding";
    -147 PollExceeded RD_KAFKA_RESP_ERR__MAX_POLL_EXCEEDED "Local: Maximum application poll interval (max.poll.interval.ms) exceeded";
    -146 UnknownBroker RD_KAFKA_RESP_ERR__UNKNOWN_BROKER "Local: Unknown broker";
    -145 NotConfigured RD_KAFKA_RESP_ERR__NOT_CONFIGURED "Local: Functionality not configured";
    -144 Fenced RD_KAFKA_RESP_ERR__FENCED "Local: This instance has been fenced by a newer instance";
    -143 Application RD_KAFKA_RESP_ERR__APPLICATION "Local: Application generated error";
    -142 AssignmentLost RD_KAFKA_RESP_ERR__ASSIGNMENT_LOST "Local: Group partition assignment lost";
    -141 Noop RD_KAFKA_RESP_ERR__NOOP "Local: No operation performed";
    -140 AutoOffsetReset RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET "Local: No offset to automatically reset to";
    -139 LogTruncation RD_KAFKA_RESP_ERR__LOG_TRUNCATION "Local: Partition log truncation detected";
    -138 InvalidDifferentRecord RD_KAFKA_RESP_ERR__INVALID_DIFFERENT_RECORD "Local: an invalid record in the same batch caused the failure of this message too";
    -137 DestroyBroker RD_KAFKA_RESP_ERR__DESTROY_BROKER "Local: Broker handle destroyed without termination";
    -100 End RD_KAFKA_RESP_ERR__END "Err--100?";
    -1 Unknown RD_KAFKA_RESP_ERR_UNKNOWN "Unknown broker error";
    0 NoError RD_KAFKA_RESP_ERR_NO_ERROR "Success";
    1 OffsetOutOfRange RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE "Broker: Offset out of range";
    2 InvalidMessage RD_KAFKA_RESP_ERR_INVALID_MSG "Broker: Invalid message";
    3 UnknownTopicOrPartition RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART "Broker: Unknown topic or partition";
    4 InvalidMessageSize RD_KAFKA_RESP_ERR_INVALID_MSG_SIZE "Broker: Invalid message size";
    5 LeaderNotAvailable RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE "Broker: Leader not available";
    6 NotLeaderForPartition RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION "Broker: Not leader for partition";
    7 RequestTimedOut RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT "Broker: Request timed out";
    8 BrokerNotAvailable RD_KAFKA_RESP_ERR_BROKER_NOT_AVAILABLE "Broker: Broker not available";
    9 ReplicaNotAvailable RD_KAFKA_RESP_ERR_REPLICA_NOT_AVAILABLE "Broker: Replica not available";
    10 MessageSizeTooLarge RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE "Broker: Message size too large";
    11 StaleControllerEpoch RD_KAFKA_RESP_ERR_STALE_CTRL_EPOCH "Broker: StaleControllerEpochCode";
    12 OffsetMetadataTooLarge RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE "Broker: Offset metadata string too large";
    13 NetworkException RD_KAFKA_RESP_ERR_NETWORK_EXCEPTION "Broker: Broker disconnected before response received";
    14 CoordinatorLoadInProgress RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS "Broker: Coordinator load in progress";
    15 CoordinatorNotAvailable RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE "Broker: Coordinator not available";
    16 NotCoordinator RD_KAFKA_RESP_ERR_NOT_COORDINATOR "Broker: Not coordinator";
    17 InvalidTopic RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION "Broker: Invalid topic";
    18 MessageBatchTooLarge RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE "Broker: Message batch larger than configured server segment size";
    19 NotEnoughReplicas RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS "Broker: Not enough in-sync replicas";
    20 NotEnoughReplicasAfterAppend RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND "Broker: Message(s) written to insufficient number of in-sync replicas";
    21 InvalidRequiredAcks RD_KAFKA_RESP_ERR_INVALID_REQUIRED_ACKS "Broker: Invalid required acks value";
    22 IllegalGeneration RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION "Broker: Specified group generation id is not valid";
    23 InconsistentGroupProtocol RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL "Broker: Inconsistent group protocol";
    24 InvalidGroupId RD_KAFKA_RESP_ERR_INVALID_GROUP_ID "Broker: Invalid group.id";
    25 UnknownMemberId RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID "Broker: Unknown member";
    26 InvalidSessionTimeout RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT "Broker: Invalid session timeout";
    27 RebalanceInProgress RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS "Broker: Group rebalance in progress";
    28 InvalidCommitOffsetSize RD_KAFKA_RESP_ERR_INVALID_COMMIT_OFFSET_SIZE "Broker: Commit offset data size is not valid";
    29 TopicAuthorizationFailed RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED "Broker: Topic authorization failed";
    30 GroupAuthorizationFailed RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED "Broker: Group authorization failed";
    31 ClusterAuthorizationFailed RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED "Broker: Cluster authorization failed";
    32 InvalidTimestamp RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP "Broker: Invalid timestamp";
    33 UnsupportedSASLMechanism RD_KAFKA_RESP_ERR_UNSUPPORTED_SASL_MECHANISM "Broker: Unsupported SASL mechanism";
    34 IllegalSASLState RD_KAFKA_RESP_ERR_ILLEGAL_SASL_STATE "Broker: Request not valid in current SASL state";
    35 UnsupportedVersion RD_KAFKA_RESP_ERR_UNSUPPORTED_VERSION "Broker: API version not supported";
    36 TopicAlreadyExists RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS "Broker: Topic already exists";
    37 InvalidPartitions RD_KAFKA_RESP_ERR_INVALID_PARTITIONS "Broker: Invalid number of partitions";
    38 InvalidReplicationFactor RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR "Broker: Invalid replication factor";
    39 InvalidReplicaAssignment RD_KAFKA_RESP_ERR_INVALID_REPLICA_ASSIGNMENT "Broker: Invalid replica assignment";
    40 InvalidConfig RD_KAFKA_RESP_ERR_INVALID_CONFIG "Broker: Configuration is invalid";
    41 NotController RD_KAFKA_RESP_ERR_NOT_CONTROLLER "Broker: Not controller for cluster";
    42 InvalidRequest RD_KAFKA_RESP_ERR_INVALID_REQUEST "Broker: Invalid request";
    43 UnsupportedForMessageFormat RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT "Broker: Message format on broker does not support request";
    44 PolicyViolation RD_KAFKA_RESP_ERR_POLICY_VIOLATION "Broker: Policy violation";
    45 OutOfOrderSequenceNumber RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER "Broker: Broker received an out of order sequence number";
    46 DuplicateSequenceNumber RD_KAFKA_RESP_ERR_DUPLICATE_SEQUENCE_NUMBER "Broker: Broker received a duplicate sequence number";
    47 InvalidProducerEpoch RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH "Broker: Producer attempted an operation with an old epoch";
    48 InvalidTransactionalState RD_KAFKA_RESP_ERR_INVALID_TXN_STATE "Broker: Producer attempted a transactional operation in an invalid state";
    49 InvalidProducerIdMapping RD_KAFKA_RESP_ERR_INVALID_PRODUCER_ID_MAPPING "Broker: Producer attempted to use a producer id which is not currently assigned to its transactional id";
    50 InvalidTransactionTimeout RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT "Broker: Transaction timeout is larger than the maximum value allowed by the broker's max.transaction.timeout.ms";
    51 ConcurrentTransactions RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS "Broker: Producer attempted to update a transaction while another concurrent operation on the same transaction was ongoing";
    52 TransactionCoordinatorFenced RD_KAFKA_RESP_ERR_TRANSACTION_COORDINATOR_FENCED "Broker: Indicates that the transaction coordinator sending a WriteTxnMarker is no longer the current coordinator for a given producer";
    53 TransactionalIdAuthorizationFailed RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED "Broker: Transactional Id authorization failed";
    54 SecurityDisabled RD_KAFKA_RESP_ERR_SECURITY_DISABLED "Broker: Security features are disabled";
    55 OperationNotAttempted RD_KAFKA_RESP_ERR_OPERATION_NOT_ATTEMPTED "Broker: Operation not attempted";
    56 KafkaStorageError RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR "Broker: Disk error when trying to access log file on disk";
    57 LogDirNotFound RD_KAFKA_RESP_ERR_LOG_DIR_NOT_FOUND "Broker: The user-specified log directory is not found in the broker config";
    58 SaslAuthenticationFailed RD_KAFKA_RESP_ERR_SASL_AUTHENTICATION_FAILED "Broker: SASL Authentication failed";
    59 UnknownProducerId RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID "Broker: Unknown Producer Id";
    60 ReassignmentInProgress RD_KAFKA_RESP_ERR_REASSIGNMENT_IN_PROGRESS "Broker: Partition reassignment is in progress";
    61 DelegationTokenAuthDisabled RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_AUTH_DISABLED "Broker: Delegation Token feature is not enabled";
    62 DelegationTokenNotFound RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_NOT_FOUND "Broker: Delegation Token is not found on server";
    63 DelegationTokenOwnerMismatch RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_OWNER_MISMATCH "Broker: Specified Principal is not valid Owner/Renewer";
    64 DelegationTokenRequestNotAllowed RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_REQUEST_NOT_ALLOWED "Broker: Delegation Token requests are not allowed on this connection";
    65 DelegationTokenAuthorizationFailed RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_AUTHORIZATION_FAILED "Broker: Delegation Token authorization failed";
    66 DelegationTokenExpired RD_KAFKA_RESP_ERR_DELEGATION_TOKEN_EXPIRED "Broker: Delegation Token is expired";
    67 InvalidPrincipalType RD_KAFKA_RESP_ERR_INVALID_PRINCIPAL_TYPE "Broker: Supplied principalType is not supported";
    68 NonEmptyGroup RD_KAFKA_RESP_ERR_NON_EMPTY_GROUP "Broker: The group is not empty";
    69 GroupIdNotFound RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND "Broker: The group id does not exist";
    70 FetchSessionIdNotFound RD_KAFKA_RESP_ERR_FETCH_SESSION_ID_NOT_FOUND "Broker: The fetch session ID was not found";
    71 InvalidFetchSessionEpoch RD_KAFKA_RESP_ERR_INVALID_FETCH_SESSION_EPOCH "Broker: The fetch session epoch is invalid";
    72 ListenerNotFound RD_KAFKA_RESP_ERR_LISTENER_NOT_FOUND "Broker: No matching listener";
    73 TopicDeletionDisabled RD_KAFKA_RESP_ERR_TOPIC_DELETION_DISABLED "Broker: Topic deletion is disabled";
    74 FencedLeaderEpoch RD_KAFKA_RESP_ERR_FENCED_LEADER_EPOCH "Broker: Leader epoch is older than broker epoch";
    75 UnknownLeaderEpoch RD_KAFKA_RESP_ERR_UNKNOWN_LEADER_EPOCH "Broker: Leader epoch is newer than broker epoch";
    76 UnsupportedCompressionType RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE "Broker: Unsupported compression type";
    77 StaleBrokerEpoch RD_KAFKA_RESP_ERR_STALE_BROKER_EPOCH "Broker: Broker epoch has changed";
    78 OffsetNotAvailable RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE "Broker: Leader high watermark is not caught up";
    79 MemberIdRequired RD_KAFKA_RESP_ERR_MEMBER_ID_REQUIRED "Broker: Group member needs a valid member ID";
    80 PreferredLeaderNotAvailable RD_KAFKA_RESP_ERR_PREFERRED_LEADER_NOT_AVAILABLE "Broker: Preferred leader was not available";
    81 GroupMaxSizeReached RD_KAFKA_RESP_ERR_GROUP_MAX_SIZE_REACHED "Broker: Consumer group has reached maximum size";
    82 FencedInstanceId RD_KAFKA_RESP_ERR_FENCED_INSTANCE_ID "Broker: Static consumer fenced by other consumer with same group.instance.id";
    83 EligibleLeadersNotAvailable RD_KAFKA_RESP_ERR_ELIGIBLE_LEADERS_NOT_AVAILABLE "Broker: Eligible partition leaders are not available";
    84 ElectionNotNeeded RD_KAFKA_RESP_ERR_ELECTION_NOT_NEEDED "Broker: Leader election not needed for topic partition";
    85 NoReassignmentInProgress RD_KAFKA_RESP_ERR_NO_REASSIGNMENT_IN_PROGRESS "Broker: No partition reassignment is in progress";
    86 GroupSubscribedToTopic RD_KAFKA_RESP_ERR_GROUP_SUBSCRIBED_TO_TOPIC "Broker: Deleting offsets of a topic while the consumer group is subscribed to it";
    87 InvalidRecord RD_KAFKA_RESP_ERR_INVALID_RECORD "Broker: Broker failed to validate record";
    88 UnstableOffsetCommit RD_KAFKA_RESP_ERR_UNSTABLE_OFFSET_COMMIT "Broker: There are unstable offsets that need to be cleared";
    89 ThrottlingQuotaExceeded RD_KAFKA_RESP_ERR_THROTTLING_QUOTA_EXCEEDED "Broker: Throttling quota has been exceeded";
    90 ProducerFenced RD_KAFKA_RESP_ERR_PRODUCER_FENCED "Broker: There is a newer producer with the same transactionalId which fences the current one";
    91 ResourceNotFound RD_KAFKA_RESP_ERR_RESOURCE_NOT_FOUND "Broker: Request illegally referred to resource that does not exist";
    92 DuplicateResource RD_KAFKA_RESP_ERR_DUPLICATE_RESOURCE "Broker: Request illegally referred to the same resource twice";
    93 UnacceptableCredential RD_KAFKA_RESP_ERR_UNACCEPTABLE_CREDENTIAL "Broker: Requested credential would not meet criteria for acceptability";
    94 InconsistentVoterSet RD_KAFKA_RESP_ERR_INCONSISTENT_VOTER_SET "Broker: Indicates that the either the sender or recipient of a voter-only request is not one of the expected voters";
    95 InvalidUpdateVersion RD_KAFKA_RESP_ERR_INVALID_UPDATE_VERSION "Broker: Invalid update version";
    96 FeatureUpdateFailed RD_KAFKA_RESP_ERR_FEATURE_UPDATE_FAILED "Broker: Unable to update finalized features due to server error";
    97 PrincipalDeserializationFailure RD_KAFKA_RESP_ERR_PRINCIPAL_DESERIALIZATION_FAILURE "Broker: Request principal deserialization failed during forwarding";
    100 UnknownTopicId RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_ID "Broker: Unknown topic id";
    103 InconsistentTopicId RD_KAFKA_RESP_ERR_INCONSISTENT_TOPIC_ID "Broker: The log's topic ID did not match the topic ID in the request";
    110 FencedMemberEpoch RD_KAFKA_RESP_ERR_FENCED_MEMBER_EPOCH "Broker: The member epoch is fenced by the group coordinator";
    111 UnreleasedInstanceId RD_KAFKA_RESP_ERR_UNRELEASED_INSTANCE_ID "Broker: The instance ID is still used by another member in the consumer group";
    112 UnsupportedAssignor RD_KAFKA_RESP_ERR_UNSUPPORTED_ASSIGNOR "Broker: The assignor or its version range is not supported by the consumer group";
    113 StaleMemberEpoch RD_KAFKA_RESP_ERR_STALE_MEMBER_EPOCH "Broker: The member epoch is stale";
    114 MismatchedEndpointType RD_KAFKA_RESP_ERR_MISMATCHED_ENDPOINT_TYPE "Broker: The request was sent to an endpoint of the wrong type";
    115 UnsupportedEndpointType RD_KAFKA_RESP_ERR_UNSUPPORTED_ENDPOINT_TYPE "Broker: This endpoint type is not supported yet";
    116 UnknownControllerId RD_KAFKA_RESP_ERR_UNKNOWN_CONTROLLER_ID "Broker: This controller ID is not known";
    117 UnknownSubscriptionId RD_KAFKA_RESP_ERR_UNKNOWN_SUBSCRIPTION_ID "Broker: Client sent a push telemetry request with an invalid or outdated subscription ID";
    118 TelemetryTooLarge RD_KAFKA_RESP_ERR_TELEMETRY_TOO_LARGE "Broker: Client sent a push telemetry request larger than the maximum size the broker will accept";
    119 InvalidRegistration RD_KAFKA_RESP_ERR_INVALID_REGISTRATION "Broker: The controller has considered the broker registration to be invalid";
    120 TransactionAbortable RD_KAFKA_RESP_ERR_TRANSACTION_ABORTABLE "Broker: The server encountered an error with the transaction";
    121 InvalidRecordState RD_KAFKA_RESP_ERR_INVALID_RECORD_STATE "Broker: The record state is invalid";
    122 ShareSessionNotFound RD_KAFKA_RESP_ERR_SHARE_SESSION_NOT_FOUND "Broker: The share session was not found";
    123 InvalidShareSessionEpoch RD_KAFKA_RESP_ERR_INVALID_SHARE_SESSION_EPOCH "Broker: The share session epoch is invalid";
    124 FencedStateEpoch RD_KAFKA_RESP_ERR_FENCED_STATE_EPOCH "Broker: The share-group state epoch did not match";
    125 InvalidVoterKey RD_KAFKA_RESP_ERR_INVALID_VOTER_KEY "Broker: The voter key doesn't match the receiving replica's key";
    126 DuplicateVoter RD_KAFKA_RESP_ERR_DUPLICATE_VOTER "Broker: The voter is already part of the set of voters";
    127 VoterNotFound RD_KAFKA_RESP_ERR_VOTER_NOT_FOUND "Broker: The voter is not part of the set of voters";
    128 InvalidRegularExpression RD_KAFKA_RESP_ERR_INVALID_REGULAR_EXPRESSION "Broker: The regular expression is not valid";
    129 RebootstrapRequired RD_KAFKA_RESP_ERR_REBOOTSTRAP_REQUIRED "Broker: Client metadata is stale, client should rebootstrap to obtain new metadata";
    130 StreamsInvalidTopology RD_KAFKA_RESP_ERR_STREAMS_INVALID_TOPOLOGY "Broker: The supplied topology is invalid";
    131 StreamsInvalidTopologyEpoch RD_KAFKA_RESP_ERR_STREAMS_INVALID_TOPOLOGY_EPOCH "Broker: The supplied topology epoch is invalid";
    132 StreamsTopologyFenced RD_KAFKA_RESP_ERR_STREAMS_TOPOLOGY_FENCED "Broker: The supplied topology epoch is outdated";
    133 ShareSessionLimitReached RD_KAFKA_RESP_ERR_SHARE_SESSION_LIMIT_REACHED "Broker: The limit of share sessions has been reached";
    134 EndAll RD_KAFKA_RESP_ERR_END_ALL "Err-134?";
}
