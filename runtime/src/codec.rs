//! A prost codec with small buffers.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

const BUFFER: usize = 256;
/// tonic's own: how much of a stream is encoded before it is sent.
const YIELD_THRESHOLD: usize = 32 << 10;

/// tonic's prost codec, with buffers that start at 256 bytes where tonic's start at 8 KiB. A call
/// has four of them, so this pays where messages are small and many calls are open. The bytes on
/// the wire are the same.
///
/// Select it in `build.rs`:
///
/// ```text
/// tonic_prost_build::configure().codec_path("retune::LeanCodec").compile_protos(..)
/// ```
#[derive(Debug)]
pub struct LeanCodec<Encode, Decode>(PhantomData<fn(Encode) -> Decode>);

impl<Encode, Decode> Default for LeanCodec<Encode, Decode> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Encode, Decode> Codec for LeanCodec<Encode, Decode>
where
    Encode: Message + 'static,
    Decode: Message + Default + 'static,
{
    type Encode = Encode;
    type Decode = Decode;
    type Encoder = ProstEncoder<Encode>;
    type Decoder = ProstDecoder<Decode>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(BUFFER, YIELD_THRESHOLD))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(BUFFER, YIELD_THRESHOLD))
    }
}
