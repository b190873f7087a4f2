"""The tags and language codes that FFmpeg's MP4 and MOV muxers know."""

MP4_TAGS = (
    *("title", "artist", "album_artist", "composer", "album", "date", "comment", "genre", "copyright", "grouping"),
    *(
        "lyrics",
        "description",
        "synopsis",
        "show",
        "episode_id",
        "network",
        "keywords",
        "episode_sort",
        "season_number",
    ),
    *("media_type", "hd_video", "compilation", "track", "disc", "creation_time", "location"),
)
MOV_TAGS = (
    *("title", "artist", "album", "date", "comment", "genre", "copyright", "make", "model", "location", "keywords"),
    "creation_time",
)
# Some languages have two codes, and QuickTime's list has only one of each.
MOV_LANGUAGES = {
    "deu": "ger",
    "fre": "fra",
    "nld": "dut",
    "ell": "gre",
    "isl": "ice",
    "zho": "chi",
    "fas": "per",
    "sqi": "alb",
    "rum": "ron",
    "cze": "ces",
    "slo": "slk",
    "mkd": "mac",
    "hye": "arm",
    "kat": "geo",
    "bod": "tib",
    "mya": "bur",
    "msa": "may",
    "cym": "wel",
    "eus": "baq",
}
