"""The records of a ZIP archive (APPNOTE 4.3)."""

from struct import Struct

# Signature, version needed, flags, method, time, date, CRC, both sizes, name and extra length.
LOCAL = Struct("<4sHHHHHIIIHH")
# Signature, maker's version and system, LOCAL's fields, comment length, attributes, offset.
CENTRAL = Struct("<4sBBHHHHHIIIHHH4xII")
# Signature, this disk, the directory's disk, entries here and in all, size, offset, comment size.
END = Struct("<4sHHHHIIH")
# Signature, record size, both versions, then as above without the comment.
END64 = Struct("<4sQHHIIQQQQ")
# Signature, the disk and the offset of the record above, the number of disks.
END64_LOCATOR = Struct("<4sIQI")

LOCAL_SIGNATURE, CENTRAL_SIGNATURE, END_SIGNATURE = b"PK\3\4", b"PK\1\2", b"PK\5\6"
END64_SIGNATURE, END64_LOCATOR_SIGNATURE = b"PK\6\6", b"PK\6\7"

ENCRYPTED, HAS_DESCRIPTOR, UTF8_NAME = 1, 8, 0x800
SEE_ZIP64, SEE_ZIP64_COUNT = 0xFFFFFFFF, 0xFFFF
PLAIN_VERSION, ZIP64_VERSION = 20, 45
