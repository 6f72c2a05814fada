// Trains a classifier from "x" [N, 6] to "y" [N, 3], saves it, and predicts with the saved file.
// small_model.py writes such a model.
//
//     mcs -out:train.exe Regrad.cs Train.cs && mono train.exe model.onnx tuned.onnx

using System;
using System.Linq;
using Regrad;

static class Train {
  static void Run(string source, string tuned) {
    float[] features = Enumerable.Range(0, 48).Select(i => i * i % 53 / 32f - 1).ToArray();
    var x = new Input("x", features, 8, 6);
    var target = new Input("target", new long[] { 0, 1, 2, 0, 1, 2, 0, 1 }, 8);

    using (var model = Model.Load(source))
    using (var trainer = new Trainer(model, ("loss", "CrossEntropy"), ("loss.tensor", "y"),
                                     ("optimizer.lr", "0.02"))) {
      for (int step = 0; step <= 100; ++step) {
        double loss = trainer.Step(x, target);
        if (step % 25 == 0) Console.WriteLine($"step {step,3}  loss {loss:F4}");
      }
      trainer.Save(tuned);
    }

    using (var model = Model.Load(tuned))
    using (var predictor = new Predictor(model)) {
      float[] logits = predictor.Run("y", x);
      var classes = Enumerable.Range(0, 8).Select(
          row => Enumerable.Range(0, 3).OrderBy(c => logits[3 * row + c]).Last());
      Console.WriteLine("classes " + string.Join(" ", classes));
    }
  }

  static int Main(string[] arguments) {
    if (arguments.Length != 2) {
      Console.Error.WriteLine("usage: train.exe MODEL.onnx TUNED.onnx");
      return 2;
    }
    try {
      Run(arguments[0], arguments[1]);
      return 0;
    } catch (RegradException error) {
      Console.Error.WriteLine(error.Message);
      return 1;
    }
  }
}
