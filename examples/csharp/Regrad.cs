// A part of regrad.h for C#. It needs no unsafe code and no package.

using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.InteropServices;
using System.Text;

namespace Regrad {

public sealed class RegradException : Exception {
  public RegradException(string message) : base(message) {}
}

/// <summary>A named array in row-major order. A call borrows it.</summary>
public sealed class Input {
  internal readonly string Name;
  internal readonly Array Values;
  internal readonly long[] Shape;

  public Input(string name, float[] values, params long[] shape) : this(values, name, shape) {}
  public Input(string name, long[] values, params long[] shape) : this(values, name, shape) {}

  Input(Array values, string name, long[] shape) {
    // The library cannot see where an array ends.
    if (shape.Aggregate(1L, (a, b) => checked(a * b)) != values.LongLength)
      throw new ArgumentException($"'{name}' has {values.Length} values, unlike its shape");
    Name = name;
    Values = values;
    Shape = (long[])shape.Clone();
  }
}

/// <summary>The runtime does not free one during a call, and refuses one that is freed.</summary>
public abstract class Handle : SafeHandle {
  protected Handle() : base(IntPtr.Zero, true) {}
  public override bool IsInvalid => handle == IntPtr.Zero;
}

public sealed class Model : Handle {
  Model() {}

  public static Model Load(string path) {
    C.Check(C.regrad_load(C.Utf8(path), out Model model));
    return model;
  }

  public static Model Load(byte[] bytes) {
    C.Check(C.regrad_load_bytes(bytes, (UIntPtr)bytes.Length, out Model model));
    return model;
  }

  protected override bool ReleaseHandle() { C.regrad_model_free(handle); return true; }
}

public sealed class Trainer : IDisposable {
  readonly C.Training session;

  public Trainer(Model model, params (string, string)[] options) {
    using (var pins = new Pins())
      C.Check(C.regrad_training_create(model, pins.Of(options), (UIntPtr)options.Length, out session));
  }

  /// <summary>Trains on one batch, and returns the loss before the update.</summary>
  public double Step(params Input[] feed) {
    using (var pins = new Pins()) {
      C.Check(C.regrad_training_step(session, pins.Of(feed), (UIntPtr)feed.Length, out double loss,
                                     IntPtr.Zero));
      return loss;
    }
  }

  public void Save(string path) => C.Check(C.regrad_training_save(session, C.Utf8(path)));
  public void Dispose() => session.Dispose();
}

public sealed class Predictor : IDisposable {
  readonly C.Inference session;

  public Predictor(Model model, params (string, string)[] options) {
    using (var pins = new Pins())
      C.Check(C.regrad_inference_create(model, pins.Of(options), (UIntPtr)options.Length, out session));
  }

  /// <summary>A copy of one float32 output, in row-major order.</summary>
  public float[] Run(string output, params Input[] feed) {
    C.Tensors results;
    using (var pins = new Pins())
      C.Check(C.regrad_inference_run_named(session, new[] { pins.Of(output) }, (UIntPtr)1,
                                           pins.Of(feed), (UIntPtr)feed.Length, out results));
    using (results) {
      IntPtr found = C.regrad_tensors_find(results, C.Utf8(output));
      var tensor = found == IntPtr.Zero ? new C.DLTensor() : Marshal.PtrToStructure<C.DLTensor>(found);
      if (tensor.Code != C.Float || tensor.Bits != 32)
        throw new RegradException($"'{output}' is not a tensor of float32");
      long count = 1;
      for (int axis = 0; axis < tensor.Rank; ++axis) count *= Marshal.ReadInt64(tensor.Shape, 8 * axis);
      var values = new float[count];
      if (count > 0) Marshal.Copy(tensor.Data, values, 0, values.Length);
      return values;
    }
  }

  public void Dispose() => session.Dispose();
}

/// <summary>Keeps the garbage collector from moving what the arguments of a call point to.</summary>
sealed class Pins : IDisposable {
  readonly List<GCHandle> pins = new List<GCHandle>();

  public IntPtr Of(string text) => Pin(C.Utf8(text));

  public C.Pair[] Of((string, string)[] options) =>
      Array.ConvertAll(options, o => new C.Pair { Name = Of(o.Item1), Value = Of(o.Item2) });

  public C.Pair[] Of(Input[] feed) =>
      Array.ConvertAll(feed, input => new C.Pair { Name = Of(input.Name), Value = Of(input) });

  IntPtr Of(Input input) {
    bool isFloat = input.Values is float[];
    return Pin(new[] { new C.DLTensor {
      Data = Pin(input.Values), Device = C.Cpu, Rank = input.Shape.Length, Shape = Pin(input.Shape),
      Code = isFloat ? C.Float : C.Int, Bits = (byte)(isFloat ? 32 : 64), Lanes = 1,
    } });
  }

  IntPtr Pin(Array array) {
    pins.Add(GCHandle.Alloc(array, GCHandleType.Pinned));
    return pins[pins.Count - 1].AddrOfPinnedObject();
  }

  public void Dispose() => pins.ForEach(pin => pin.Free());
}

/// <summary>regrad.h itself. Text crosses as bytes, since on Windows a string would be marshalled
/// in the local code page, and a returned one would be freed by the runtime.</summary>
static class C {
  const string Library = "regrad";
  public const byte Int = 0, Float = 2, Cpu = 1;

  /// <summary>Both regrad_option and regrad_named_tensor.</summary>
  [StructLayout(LayoutKind.Sequential)]
  public struct Pair { public IntPtr Name, Value; }

  [StructLayout(LayoutKind.Sequential)]
  public struct DLTensor {
    public IntPtr Data;
    public int Device, DeviceId, Rank;
    public byte Code, Bits;
    public ushort Lanes;
    public IntPtr Shape, Strides;
    public ulong ByteOffset;
  }

  public sealed class Training : Handle {
    protected override bool ReleaseHandle() { regrad_training_free(handle); return true; }
  }
  public sealed class Inference : Handle {
    protected override bool ReleaseHandle() { regrad_inference_free(handle); return true; }
  }
  public sealed class Tensors : Handle {
    protected override bool ReleaseHandle() { regrad_tensors_free(handle); return true; }
  }

  public static byte[] Utf8(string text) {
    if (text.IndexOf('\0') >= 0) throw new ArgumentException("text for C cannot hold a NUL");
    return Encoding.UTF8.GetBytes(text + '\0');
  }

  /// <summary>Frees the error and throws its message, if there is one.</summary>
  public static void Check(IntPtr error) {
    if (error == IntPtr.Zero) return;
    string message = Marshal.PtrToStringUTF8(regrad_error_message(error));
    regrad_error_free(error);
    throw new RegradException(message);
  }

  [DllImport(Library)] static extern IntPtr regrad_error_message(IntPtr error);
  [DllImport(Library)] static extern void regrad_error_free(IntPtr error);
  [DllImport(Library)] public static extern IntPtr regrad_tensors_find(Tensors tensors, byte[] name);
  [DllImport(Library)] static extern void regrad_tensors_free(IntPtr tensors);
  [DllImport(Library)] public static extern IntPtr regrad_load(byte[] path, out Model model);
  [DllImport(Library)] public static extern IntPtr regrad_load_bytes(
      byte[] bytes, UIntPtr size, out Model model);
  [DllImport(Library)] public static extern void regrad_model_free(IntPtr model);
  [DllImport(Library)] public static extern IntPtr regrad_inference_create(
      Model model, Pair[] options, UIntPtr count, out Inference session);
  [DllImport(Library)] public static extern IntPtr regrad_inference_run_named(
      Inference session, IntPtr[] names, UIntPtr nameCount, Pair[] feed, UIntPtr feedCount,
      out Tensors results);
  [DllImport(Library)] static extern void regrad_inference_free(IntPtr session);
  [DllImport(Library)] public static extern IntPtr regrad_training_create(
      Model model, Pair[] options, UIntPtr count, out Training session);
  [DllImport(Library)] public static extern IntPtr regrad_training_step(
      Training session, Pair[] feed, UIntPtr count, out double loss, IntPtr results);
  [DllImport(Library)] public static extern IntPtr regrad_training_save(Training session, byte[] path);
  [DllImport(Library)] static extern void regrad_training_free(IntPtr session);
}

}
