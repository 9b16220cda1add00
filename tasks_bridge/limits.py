"""Size limits, in one place. docs/limits.md says what happens past each."""

KIB = 1024
MIB = 1024 * KIB

OBSERVED_MESSAGE = 8 * MIB
POLLED_MESSAGE = 64 * MIB
# Of a message past its limit, only this much of the start is read.
MESSAGE_HEAD = 64 * KIB
HTTP_HEADER = 64 * KIB
HTTP_HEADERS = 1000

STORED_PAYLOAD = 2 * MIB
# A call that succeeds within a second keeps less, because there are very many.
QUICK_CALL_ARGUMENTS = 16 * KIB
QUICK_CALL_RESULT = 2 * KIB
STORED_RAW_MESSAGE = 16 * KIB
STORED_DEPTH = 64
STORED_MESSAGE = 4000
STORED_NAME = 300
LABELS, LABEL_NAME, LABEL_VALUE = 16, 64, 200
SEARCHED_ARGUMENTS = 16 * KIB

# This limits a request to a page or the API. The gateway has no limit.
REQUEST_BODY = 4 * MIB
# A page of tasks from the API ends once their arguments come to this.
LISTED_ARGUMENTS = 32 * MIB
# This limits a message that a page sends over its socket.
PAGE_MESSAGE = 64 * KIB
# A download may stall for this many seconds.
STALLED_DOWNLOAD = 60
JOURNAL_BUFFER = 64 * MIB
SPOOL = 256 * MIB
LIST_PAGES = 1000
QUERY_LENGTH = 1000
REASON_LENGTH = 1000
